/* A file changes when its content does, or when any name on the way to it does. So each path is
 * walked as the kernel would walk it, and every folder on the way is watched for its one name. */
#include "io/file_watch.h"

#include "base/clock.h"
#include "io/worker.h"
#include "log/log.h"

#include <jansson.h>
#include <limits.h>
#include <sys/inotify.h>
#include <unistd.h>

enum {
    QUIET_MS = 200,       /* a burst has settled after this much silence */
    MOST_DELAY_MS = 2000, /* or when it has gone on this long */
    MOST_SYMLINKS = 40,   /* as in the kernel */
    MARK_SIZE = NAME_MAX + 16,
};

#define FOLDER_EVENTS (IN_CREATE | IN_DELETE | IN_MOVED_FROM | IN_MOVED_TO)
#define FILE_EVENTS (IN_MODIFY | IN_ATTRIB)

struct file_watch {
    ev_io events;
    ev_timer settled;
    int64_t burst_start_ms;
    json_t *paths;
    /* The events that matter, as "DESCRIPTOR/NAME"; the name is empty for the watched thing itself.
     * The values are the descriptors. */
    json_t *marks;
    void (*on_change)(void *context);
    void *context;
};

static const char *mark_key(char key[MARK_SIZE], int descriptor, const char *name)
{
    snprintf(key, MARK_SIZE, "%d/%s", descriptor, name);
    return key;
}

/* False, with errno, only when a limit is reached: what is missing or closed to us is skipped. */
static bool add_mark(struct file_watch *watch, const char *path, const char *name)
{
    uint32_t events = (name[0] ? FOLDER_EVENTS : FILE_EVENTS) | IN_MASK_ADD;
    int descriptor = inotify_add_watch(watch->events.fd, path, events);
    if (descriptor < 0)
        return errno != ENOSPC && errno != ENOMEM;
    char key[MARK_SIZE];
    errno = ENOMEM;
    return json_object_set_new_nocheck(watch->marks, mark_key(key, descriptor, name),
                                       json_integer(descriptor)) == 0 &&
           json_object_set_new_nocheck(watch->marks, mark_key(key, descriptor, ""),
                                       json_integer(descriptor)) == 0;
}

/* False if the result is too long to be a path. */
static bool join(char out[PATH_MAX], const char *first, const char *second)
{
    char joined[PATH_MAX];
    int length = snprintf(joined, sizeof joined, "%s/%s", first, second);
    if (length >= PATH_MAX)
        return false;
    memcpy(out, joined, (size_t)length + 1);
    return true;
}

static bool mark_path(struct file_watch *watch, const char *path)
{
    char reached[PATH_MAX]; /* holds no symlink */
    char ahead[PATH_MAX];
    strcpy(reached, path[0] == '/' ? "/" : ".");
    if (!join(ahead, path, ""))
        return true;

    unsigned symlinks = 0;
    char *rest = ahead;
    for (const char *name; (name = strtok_r(rest, "/", &rest));) {
        char next[PATH_MAX];
        char target[PATH_MAX];
        if (!add_mark(watch, reached, name))
            return false;
        if (!join(next, reached, name))
            return true;
        ssize_t length = readlink(next, target, sizeof target - 1);
        if (length < 0 && errno != EINVAL)
            return true; /* the way ends here for now */
        if (length < 0) {
            memcpy(reached, next, sizeof next);
            continue;
        }
        target[length] = '\0';
        if (++symlinks > MOST_SYMLINKS || !join(ahead, target, rest))
            return true;
        rest = ahead;
        if (target[0] == '/')
            strcpy(reached, "/");
    }
    return add_mark(watch, reached, "");
}

/* Walks all paths anew, and lets go of what is no longer on the way. */
static bool mark_all(struct file_watch *watch, struct error *error)
{
    json_t *old = watch->marks;
    watch->marks = json_object();
    bool marked = true;
    size_t index;
    json_t *value;
    json_array_foreach (watch->paths, index, value) {
        if (!mark_path(watch, json_string_value(value)))
            marked = error_set(error, "cannot watch %s: %s", json_string_value(value),
                               errno == ENOSPC ? "raise the sysctl fs.inotify.max_user_watches"
                                               : strerror(errno));
    }
    const char *old_key;
    json_object_foreach (old, old_key, value) {
        char key[MARK_SIZE];
        int descriptor = (int)json_integer_value(value);
        if (!json_object_get(watch->marks, mark_key(key, descriptor, "")))
            inotify_rm_watch(watch->events.fd, descriptor);
    }
    json_decref(old);
    return marked;
}

static void on_settled(struct ev_loop *loop, ev_timer *timer, int events UNUSED)
{
    struct file_watch *watch = CONTAINER_OF(timer, struct file_watch, settled);
    ev_timer_stop(loop, timer);
    struct error error;
    if (!mark_all(watch, &error))
        LOG(LOG_WARN, LOG_CONFIG, "%s", error.text);
    watch->on_change(watch->context);
}

static bool event_matters(const struct file_watch *watch, const struct inotify_event *event)
{
    char key[MARK_SIZE];
    return (event->mask & IN_Q_OVERFLOW) ||
           json_object_get(watch->marks, mark_key(key, event->wd, event->len ? event->name : ""));
}

static void on_events(ev_io *io, UNUSED int events)
{
    struct file_watch *watch = CONTAINER_OF(io, struct file_watch, events);
    _Alignas(struct inotify_event) char bytes[4 * KIB];
    ssize_t length = read(io->fd, bytes, sizeof bytes);
    bool changed = false;
    for (ssize_t at = 0; at < length;) {
        const struct inotify_event *event = (const void *)(bytes + at);
        changed |= event_matters(watch, event);
        at += (ssize_t)(sizeof *event + event->len);
    }
    if (!changed)
        return;
    int64_t now_ms = clock_monotonic_ms();
    if (!ev_is_active(&watch->settled))
        watch->burst_start_ms = now_ms;
    if (now_ms - watch->burst_start_ms < MOST_DELAY_MS)
        ev_timer_again(worker_loop(), &watch->settled);
}

struct file_watch *file_watch_new(const char *const *paths, size_t count,
                                  void (*on_change)(void *context), void *context,
                                  struct error *error)
{
    int fd = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
    if (fd < 0) {
        error_set(error, "cannot watch files: %s (see the sysctl fs.inotify.max_user_instances)",
                  strerror(errno));
        return NULL;
    }
    error_set(error, "cannot watch files: out of memory");
    struct file_watch *watch = malloc(sizeof *watch);
    if (!watch) {
        close(fd);
        return NULL;
    }
    *watch = (struct file_watch){.paths = json_array(), .on_change = on_change, .context = context};
    worker_start_io(&watch->events, on_events, fd, EV_READ);
    ev_timer_init(&watch->settled, on_settled, 0, clock_seconds(QUIET_MS));

    bool copied = true;
    for (size_t i = 0; i < count && copied; i++)
        copied = json_array_append_new(watch->paths, json_string_nocheck(paths[i])) == 0;
    if (!copied || !mark_all(watch, error)) {
        file_watch_free(watch);
        return NULL;
    }
    return watch;
}

void file_watch_free(struct file_watch *watch)
{
    if (!watch)
        return;
    ev_io_stop(worker_loop(), &watch->events);
    ev_timer_stop(worker_loop(), &watch->settled);
    close(watch->events.fd);
    json_decref(watch->paths);
    json_decref(watch->marks);
    free(watch);
}
