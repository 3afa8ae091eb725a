#include "base/file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

/* Returns an errno value, or 0. */
static int read_whole(int fd, size_t most_bytes, struct buffer *out)
{
    struct stat status;
    if (fstat(fd, &status) != 0)
        return errno;
    if (!S_ISREG(status.st_mode))
        return S_ISDIR(status.st_mode) ? EISDIR : ESPIPE;
    if ((uint64_t)status.st_size > most_bytes)
        return EFBIG;

    /* Files of /proc and /sys claim no size. The spare byte shows that the end was reached. */
    size_t room = MIN(MAX((size_t)status.st_size, 4 * KIB), most_bytes) + 1;
    if (!buffer_extend(out, room))
        return ENOMEM;
    size_t length = 0;
    ssize_t count = 0;
    while (length < room && (count = read(fd, out->data + length, room - length)) > 0)
        length += (size_t)count;
    if (count < 0)
        return errno;
    if (length == room)
        return length > most_bytes ? EFBIG : EAGAIN;
    out->length = length;
    out->data[length] = '\0';
    return 0;
}

bool file_read(const char *path, size_t most_bytes, struct buffer *out, struct error *error)
{
    /* O_NONBLOCK, or opening a pipe would wait for its writer. */
    int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    int cause = fd < 0 ? errno : read_whole(fd, most_bytes, out);
    file_close(fd);
    if (cause == 0)
        return true;

    /* It may be half a key. */
    buffer_wipe(out);
    if (cause == EFBIG)
        error_set(error, "%s: larger than the limit of %zu KiB", path, most_bytes / KIB);
    else if (cause == ESPIPE)
        error_set(error, "%s: not a regular file", path);
    else if (cause == EAGAIN)
        error_set(error, "%s: still being written", path);
    else if (cause == EACCES)
        error_set(error, "%s: %s. Let user %u read it and enter its folders", path, strerror(cause),
                  geteuid());
    else
        error_set(error, "%s: %s", path, strerror(cause));
    errno = cause;
    return false;
}

int64_t file_read_number(const char *path)
{
    struct buffer text = {0};
    int64_t number = file_read(path, KIB, &text, &(struct error){0}) && text.data
                         ? strtoll((const char *)text.data, NULL, 10)
                         : -1;
    buffer_free(&text);
    return number;
}

char *file_absolute(const char *path)
{
    if (path[0] == '/')
        return strdup(path);
    char *folder = getcwd(NULL, 0);
    char *joined = NULL;
    bool good = folder && asprintf(&joined, "%s/%s", folder, path) >= 0;
    free(folder);
    return good ? joined : NULL;
}

const char *file_beside(const char *file, const char *path, struct arena *arena)
{
    const char *slash = strrchr(file, '/');
    int folder_length = slash && path[0] != '/' ? (int)(slash - file) + 1 : 0;
    return arena_printf(arena, "%.*s%s", folder_length, file, path);
}

void file_close(int fd)
{
    int cause = errno;
    if (fd >= 0)
        close(fd);
    errno = cause;
}
