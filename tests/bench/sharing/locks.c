/* Stands in for the C library's locks, also where other libraries call them, and times each hold.
 */
#include "tally.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stddef.h>
#include <sys/param.h>
#include <time.h>

enum {
    MOST_HELD = 16
};

static _Thread_local struct hold {
    const void *lock;
    struct tally *tally;
    uint64_t since_ns;
} holds[MOST_HELD];

static uint64_t now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

static struct hold *find_hold(const void *lock)
{
    for (size_t i = 0; i < MOST_HELD; i++)
        if (holds[i].lock == lock)
            return &holds[i];
    return NULL;
}

static int call_real(void **real, const char *name, void *lock)
{
    if (!*real)
        *real = dlsym(RTLD_NEXT, name);
    return ((int (*)(void *)) * real)(lock);
}

static int take(void **real, const char *name, void *lock, int is_alone, const void *code)
{
    struct tally *tally = tally_use((uintptr_t)lock, is_alone, code);
    struct hold *hold = tally ? find_hold(NULL) : NULL;
    int result = call_real(real, name, lock);
    if (hold)
        *hold = (struct hold){lock, tally, now_ns()};
    return result;
}

static int release(void **real, const char *name, void *lock)
{
    struct hold *hold = find_hold(lock);
    uint64_t held_ns = hold ? now_ns() - hold->since_ns : 0;
    int result = call_real(real, name, lock);
    if (hold) {
        hold->tally->held_ns[MIN(63 - __builtin_clzll(held_ns | 1), TALLY_BUCKETS - 1)] += held_ns;
        hold->lock = NULL;
    }
    return result;
}

/* NOLINTBEGIN(bugprone-macro-parentheses, readability-inconsistent-declaration-parameter-name) */
#define TAKING(name, type, is_alone)                                                               \
    int name(type *lock)                                                                           \
    {                                                                                              \
        static void *real;                                                                         \
        return take(&real, __func__, lock, is_alone, __builtin_return_address(0));                 \
    }
#define RELEASING(name, type)                                                                      \
    int name(type *lock)                                                                           \
    {                                                                                              \
        static void *real;                                                                         \
        return release(&real, __func__, lock);                                                     \
    }

TAKING(pthread_mutex_lock, pthread_mutex_t, 1)
TAKING(pthread_rwlock_wrlock, pthread_rwlock_t, 1)
TAKING(pthread_rwlock_rdlock, pthread_rwlock_t, 0)
RELEASING(pthread_mutex_unlock, pthread_mutex_t)
RELEASING(pthread_rwlock_unlock, pthread_rwlock_t)
/* NOLINTEND(bugprone-macro-parentheses, readability-inconsistent-declaration-parameter-name) */
