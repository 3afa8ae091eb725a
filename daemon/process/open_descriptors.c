#include "process/open_descriptors.h"

#include <dirent.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

static DIR *folder;

void open_descriptors_start(void)
{
    folder = opendir("/proc/self/fd");
}

/* -1 at the end. */
static int next_descriptor(void)
{
    for (const struct dirent *entry; (entry = readdir(folder));)
        if (entry->d_name[0] != '.')
            return (int)strtol(entry->d_name, NULL, 10);
    return -1;
}

uint64_t open_descriptors_count(void)
{
    if (!folder)
        return 0;
    uint64_t count = 0;
    for (rewinddir(folder); next_descriptor() >= 0;)
        count++;
    return count;
}

bool open_descriptors_may_hold(ino_t socket_inode)
{
    if (!folder)
        return true;
    rewinddir(folder);
    for (int fd; (fd = next_descriptor()) >= 0;) {
        struct stat status = {0};
        /* glibc's fstat is a call that takes a path. */
        if (syscall(SYS_fstat, fd, &status) == 0 && S_ISSOCK(status.st_mode) &&
            status.st_ino == socket_inode)
            return true;
    }
    return false;
}
