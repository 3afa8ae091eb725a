#include "dns/resolver_files.h"

#include "base/file.h"
#include "settings/settings.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    FILE_MOST_BYTES = 16 * MIB
};

int resolver_file_open(enum resolver_file which)
{
    const char *path = which == RESOLVER_FILE_HOSTS ? "/etc/hosts" : settings.resolv_conf_path;
    int fd = open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    struct stat status;
    if (fd < 0 ||
        (fstat(fd, &status) == 0 && S_ISREG(status.st_mode) && status.st_size <= FILE_MOST_BYTES))
        return fd;
    close(fd);
    errno = ENOENT;
    return -1;
}

bool resolver_file_read(enum resolver_file which, struct buffer *out)
{
    struct descriptors passed = {0};
    bool is_missing = request_make(&(struct request_call){{REQUEST_RESOLVER_FILE, .choice = which},
                                                          .descriptors = &passed}) < 0 &&
                      (errno == ENOENT || errno == EACCES);
    int fd = descriptors_take(&passed, 1);
    descriptors_close(&passed);
    char bytes[4 * KIB];
    for (ssize_t length;
         fd >= 0 && out->length < FILE_MOST_BYTES && (length = read(fd, bytes, sizeof bytes)) > 0;)
        buffer_append(out, bytes, (size_t)length);
    file_close(fd);
    return is_missing || (fd >= 0 && !out->failed);
}

bool hosts_file_find(const char *hostname, void (*take)(void *context, const struct ip *ip),
                     void *context)
{
    static const char blanks[] = " \t\r";
    struct buffer text = {0};
    bool was_read = resolver_file_read(RESOLVER_FILE_HOSTS, &text);
    bool is_listed = false;
    for (char *lines = was_read ? (char *)text.data : NULL, *line; (line = strsep(&lines, "\n"));) {
        char *rest = NULL;
        line[strcspn(line, "#")] = '\0';
        const char *address = strtok_r(line, blanks, &rest);
        const char *name = address ? strtok_r(NULL, blanks, &rest) : NULL;
        while (name && strcasecmp(name, hostname) != 0)
            name = strtok_r(NULL, blanks, &rest);
        struct ip ip;
        if (name && ip_parse(address, &ip)) {
            is_listed = true;
            take(context, &ip);
        }
    }
    buffer_free(&text);
    /* RFC 6761, 6.3: no name server is asked about it. */
    for (int v4 = 1; !is_listed && v4 >= 0 && strcasecmp(hostname, "localhost") == 0; v4--) {
        struct ip loopback = ip_loopback(v4);
        take(context, &loopback);
    }
    return was_read;
}
