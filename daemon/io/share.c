#include "io/share.h"

#include "base/file.h"
#include "settings/settings.h"

#include <stdatomic.h>
#include <sys/resource.h>

enum {
    /* Container runtimes set limits of a billion, which no memory could back. */
    MOST_DESCRIPTORS = 1 << 22,
    LEAST_RESERVE = 64,
    RESERVE_DIVISOR = 32,
    /* What the daemon holds from its start, below the reserve. */
    OWN_DESCRIPTORS = 24,
    OWN_DESCRIPTORS_PER_WORKER = 2,
};

struct share {
    atomic_int references; /* one for each descriptor, and one for each holder */
    atomic_int descriptors;
};

static struct share *_Atomic *owners; /* by descriptor; untouched pages cost nothing */
static int owner_count;
static int first_reserved;
static atomic_int total;

bool shares_start(struct error *error)
{
    struct rlimit limit = {0};
    getrlimit(RLIMIT_NOFILE, &limit);
    int count = (int)MIN(limit.rlim_cur, MOST_DESCRIPTORS);
    owners = calloc((size_t)count, sizeof *owners);
    if (!owners)
        return error_set(error, "out of memory for %d descriptors", count);
    owner_count = count;
    first_reserved = count - MAX(count / RESERVE_DIVISOR, MIN(LEAST_RESERVE, count / 4));
    total = OWN_DESCRIPTORS + OWN_DESCRIPTORS_PER_WORKER * (int)settings.workers;
    return true;
}

size_t shares_limit(void)
{
    return (size_t)owner_count;
}

struct share *share_new(void)
{
    return share_hold(calloc(1, sizeof(struct share)));
}

struct share *share_hold(struct share *share)
{
    if (share)
        share->references++;
    return share;
}

void share_free(struct share *share)
{
    if (share && atomic_fetch_sub(&share->references, 1) == 1)
        free(share);
}

void share_adopt(struct share *share, int fd)
{
    if (fd < 0 || fd >= owner_count)
        return;
    if (share)
        share->descriptors++;
    struct share *former = atomic_exchange(&owners[fd], share_hold(share));
    if (former)
        former->descriptors--;
    total += (share != NULL) - (former != NULL);
    share_free(former);
}

size_t share_room(const struct share *share)
{
    if (!share || !owners)
        return SIZE_MAX;
    int64_t held = share->descriptors;
    int64_t left_by_others = first_reserved - (total - held);
    return (size_t)MAX((left_by_others * settings.pod_descriptor_percent + 99) / 100 - held, 0);
}

bool share_take(struct share *share, int fd)
{
    if (!share || !owners)
        return true;
    /* The kernel gives out the lowest free number, so `fd` tells of uncounted descriptors too. */
    if (fd >= first_reserved || share_room(share) == 0)
        return false;
    share_adopt(share, fd);
    return true;
}

void share_close(int fd)
{
    share_adopt(NULL, fd);
    file_close(fd);
}
