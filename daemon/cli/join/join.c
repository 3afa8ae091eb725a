/* `hboned join`: makes this machine a workload of an Istio mesh. */
#include "base/file.h"
#include "cli/join/vm_files.h"
#include "cli/options.h"
#include "cli/tools.h"
#include "source/ca/kept_credential.h"
#include "source/file/config_source.h"
#include "source/sources.h"

#include <grp.h>
#include <sys/stat.h>
#include <unistd.h>

/* As in the units. */
#define CONFIG_FOLDER "/etc/hboned"
#define STATE_FOLDER "/var/lib/hboned"
#define GROUP "hboned"

struct joining {
    struct arena arena;
    const char *from;
    const char *to;
    gid_t group; /* that may read the files, or -1 */
};

/* The new file's path is `path` and an ending. NULL on failure. */
static const char *write_draft(struct joining *joining, const char *path, const void *bytes,
                               size_t length, struct error *error)
{
    char *draft = (char *)arena_printf(&joining->arena, "%s.XXXXXX", path);
    int fd = mkstemp(draft);
    bool good = fd >= 0 && write(fd, bytes, length) == (ssize_t)length &&
                fchown(fd, (uid_t)-1, joining->group) == 0 &&
                fchmod(fd, joining->group == (gid_t)-1 ? 0600 : 0640) == 0 && fsync(fd) == 0;
    error_set(error, "%s: %s", path, strerror(errno));
    if (fd >= 0 && !good)
        unlink(draft);
    file_close(fd);
    return good ? draft : NULL;
}

static bool put_in_place(const char *draft, const char *path, struct error *error)
{
    return rename(draft, path) == 0 || error_set(error, "%s: %s", path, strerror(errno));
}

static bool copy(struct joining *joining, const char *name, struct error *error)
{
    struct buffer text = {0};
    const char *path = arena_printf(&joining->arena, "%s/%s", joining->to, name);
    const char *draft = NULL;
    bool good =
        file_read(arena_printf(&joining->arena, "%s/%s", joining->from, name), MIB, &text, error) &&
        (draft = write_draft(joining, path, text.data, text.length, error)) &&
        put_in_place(draft, path, error);
    buffer_wipe(&text);
    return good;
}

/* Joining again brings a new token. It must not undo what someone has written since. */
static bool may_replace(const char *path, const json_t *config, struct error *error)
{
    json_t *present = json_load_file(path, 0, NULL);
    bool is_same = json_equal(present, config);
    json_decref(present);
    return is_same || access(path, F_OK) != 0 ||
           error_set(error,
                     "%s has another configuration. Move it away; or, for a new token alone, "
                     "copy " VM_TOKEN_FILE " over the one beside it",
                     path);
}

static bool write_files(struct joining *joining, const json_t *config, const char *state_folder,
                        struct error *error)
{
    const char *path = arena_printf(&joining->arena, "%s/hboned.json", joining->to);
    if (!may_replace(path, config, error))
        return false;
    mkdir(joining->to, 0755); /* if that fails, so does the first file */
    char *text = json_dumps(config, JSON_INDENT(2));
    const char *lines = arena_printf(&joining->arena, "%s\n", text ? text : "");
    free(text);
    const char *draft = write_draft(joining, path, lines, strlen(lines), error);
    if (!draft)
        return false;
    bool good = sources_load(draft, error) && config_source_check(false, error) &&
                copy(joining, VM_ROOTS_FILE, error) && copy(joining, VM_TOKEN_FILE, error);
    /* istiod would end every handshake in which we showed another mesh's certificate. */
    if (good && access(path, F_OK) != 0)
        kept_credential_erase(state_folder);
    good = good && put_in_place(draft, path, error);
    if (good)
        printf("%s: this machine is %s/%s, at %s\n", path, settings.pod_namespace,
               settings.pod_name, settings.instance_ip);
    else
        unlink(draft);
    return good;
}

bool join_command(int argc, char **argv, struct error *error)
{
    struct vm_choices choices = {0};
    const char *output = NULL;
    const struct command_option options[] = {{"address", .text = &choices.address},
                                             {"name", .text = &choices.name},
                                             {"istiod", .text = &choices.istiod},
                                             {"output", .text = &output},
                                             {0}};
    if (!options_parse(argc, argv, options, error))
        return false;
    if (optind + 1 != argc)
        return error_set(error, "usage: hboned join FOLDER [--address IP] [--name NAME] [--istiod "
                                "HOST:PORT] [--output FOLDER]");
    const struct group *group = output ? NULL : getgrnam(GROUP);
    if (!output && !group)
        return error_set(error,
                         "there is no group " GROUP ". Install the package, or give --output");
    struct joining joining = {.from = argv[optind],
                              .to = output ? output : CONFIG_FOLDER,
                              .group = group ? group->gr_gid : (gid_t)-1};
    choices.identity_folder = output ? "." : STATE_FOLDER;
    json_t *config = vm_files_translate(joining.from, &choices, error);
    bool good = config && write_files(&joining, config, output ? output : STATE_FOLDER, error);
    json_decref(config);
    arena_free(&joining.arena);
    if (!good || output)
        return good;
    fflush(stdout);
    execlp("systemctl", "systemctl", "enable", "--now", "hboned", NULL);
    return error_set(error, "cannot run systemctl: %s. Start the daemon with that file",
                     strerror(errno));
}
