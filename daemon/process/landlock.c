#include "process/landlock.h"

#include "base/file.h"
#include "process/sanitizer.h"

#include <fcntl.h>
#include <linux/landlock.h>
#include <sys/syscall.h>
#include <unistd.h>

enum {
    FIRST_VERSION_WITH_SCOPES = 6,
    SCOPE_ABSTRACT_SOCKETS_AND_SIGNALS = 3,
};

/* As struct landlock_ruleset_attr, which older headers have without its later fields. */
struct ruleset {
    uint64_t file_rights;
    uint64_t network_rights;
    uint64_t scopes;
};

static int version_in_force;

/* They are numbered from 0 with no gaps. What a ruleset does not name stays allowed. */
static uint64_t all_file_rights(int version)
{
    static const uint8_t counts[] = {0, 13, 14, 15, 15, 16, 16, 16, 16, 17};
    return (UINT64_C(1) << counts[MIN((size_t)version, ARRAY_LENGTH(counts) - 1)]) - 1;
}

/* Anywhere else, a file that is opened by mistake fails in the tests as it would in a release. */
static void let_a_sanitizer_read(int ruleset_fd)
{
    static const char *const paths[] = {"/proc/self/exe", "/proc", "/usr"};
    for (size_t i = 0; i < ARRAY_LENGTH(paths); i++) {
        struct landlock_path_beneath_attr rule = {LANDLOCK_ACCESS_FS_READ_FILE |
                                                      (i > 0 ? LANDLOCK_ACCESS_FS_READ_DIR : 0),
                                                  open(paths[i], O_PATH | O_CLOEXEC)};
        syscall(SYS_landlock_add_rule, ruleset_fd, LANDLOCK_RULE_PATH_BENEATH, &rule, 0L);
        file_close(rule.parent_fd);
    }
}

void landlock_start(void)
{
#ifdef COVERED
    return; /* the counts are written to files */
#endif
    int version =
        (int)syscall(SYS_landlock_create_ruleset, NULL, 0L, LANDLOCK_CREATE_RULESET_VERSION);
    if (version < 1)
        return;
    struct ruleset ruleset = {
        .file_rights = all_file_rights(version),
        .scopes = version >= FIRST_VERSION_WITH_SCOPES ? SCOPE_ABSTRACT_SOCKETS_AND_SIGNALS : 0};
    int fd = (int)syscall(SYS_landlock_create_ruleset, &ruleset, sizeof ruleset, 0L);
    if (sanitizer_needs_leeway())
        let_a_sanitizer_read(fd);
    if (fd >= 0 && syscall(SYS_landlock_restrict_self, fd, 0L) == 0)
        version_in_force = version;
    file_close(fd);
}

int landlock_version(void)
{
    return version_in_force;
}
