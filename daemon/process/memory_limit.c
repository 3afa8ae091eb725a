#include "process/memory_limit.h"

#include "base/file.h"

#include <limits.h>
#include <unistd.h>

/* Walks up to the root, which is also where a container sees its own group. Shortens `group`. */
static uint64_t lowest_limit(const char *mount, const char *hierarchy, char *group,
                             const char *name)
{
    uint64_t lowest = UINT64_MAX;
    for (char *end = strchr(group, '\0'); end; end = strrchr(group, '/')) {
        *end = '\0';
        char path[PATH_MAX];
        snprintf(path, sizeof path, "%s%s%s/%s", mount, hierarchy, group, name);
        int64_t limit = file_read_number(path); /* 0 for "max" */
        if (limit > 0)
            lowest = MIN(lowest, (uint64_t)limit);
    }
    return lowest;
}

uint64_t memory_limit_bytes(const char *membership_path, const char *mount_path)
{
    uint64_t lowest = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);
    struct buffer text = {0};
    file_read(membership_path, 64 * KIB, &text, &(struct error){0});
    /* Each line is NUMBER:CONTROLLERS:GROUP, and version 2 names no controllers. */
    for (char *rest = (char *)text.data, *group = NULL; (group = strsep(&rest, "\n"));) {
        strsep(&group, ":");
        const char *controllers = strsep(&group, ":");
        uint64_t limit = UINT64_MAX;
        if (group && controllers[0] == '\0')
            limit = lowest_limit(mount_path, "", group, "memory.max");
        else if (group && strcmp(controllers, "memory") == 0)
            limit = lowest_limit(mount_path, "/memory", group, "memory.limit_in_bytes");
        lowest = MIN(lowest, limit);
    }
    buffer_free(&text);
    return lowest;
}
