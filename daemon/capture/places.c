#include "capture/places.h"

#include "base/file.h"
#include "io/netns.h"

#include <sched.h>
#include <unistd.h>

/* Entering even its own namespace takes SYS_ADMIN, which a host's units do not have. */
static bool is_away;

static bool open_pod(const char *path, const char *script, struct places *places,
                     struct error *error)
{
    int fd = netns_open(path, error);
    if (fd < 0)
        return false;
    if (netns_same(fd, places->home_fd)) {
        close(fd);
        return error_set(error, "%s: refusing to change the namespace that this command runs in",
                         path);
    }
    places->list[places->count++] = (struct capture_place){SITE_POD, path, script, fd};
    return true;
}

bool places_open(const struct rule_set *rules, struct places *out, struct error *error)
{
    if (!(out->list = calloc(rules->pod_count + 1, sizeof *out->list)))
        return error_set(error, "out of memory");
    if ((out->home_fd = netns_open("/proc/self/ns/net", error)) < 0)
        return false;
    if (rules->host)
        out->list[out->count++] = (struct capture_place){SITE_HOST, "the host", rules->host, -1};
    bool good = true;
    struct error later;
    for (size_t i = 0; i < rules->pod_count; i++)
        good &= open_pod(rules->pod_paths[i], rules->pod, out, good ? error : &later);
    return good;
}

bool place_enter(const struct places *places, const struct capture_place *place,
                 struct error *error)
{
    places_leave(places);
    if (place->site == SITE_HOST)
        return true;
    /* The first call proves that there is a way back. */
    is_away =
        setns(places->home_fd, CLONE_NEWNET) == 0 && setns(place->namespace_fd, CLONE_NEWNET) == 0;
    return is_away || error_set(error, "%s: cannot enter it: %s. Run this as root", place->title,
                                strerror(errno));
}

void places_leave(const struct places *places)
{
    if (is_away && setns(places->home_fd, CLONE_NEWNET) != 0)
        abort(); /* the host's rules would go into a pod */
    is_away = false;
}

void places_close(struct places *places)
{
    if (!places->list)
        return;
    places_leave(places);
    for (size_t i = 0; i < places->count; i++) {
        file_close(places->list[i].namespace_fd);
    }
    file_close(places->home_fd);
    free(places->list);
    *places = (struct places){0};
}
