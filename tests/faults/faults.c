/* Preloaded into the daemon, this fails one allocation or system call of a test's choosing.
 * The two share the file that FAULT_PLAN names; see tests/e2e/test_faults.py. */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <link.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <unistd.h>

enum kind {
    OWN_ALLOCATION,
    LIBRARY_ALLOCATION,
    SYSTEM_CALL,
    KIND_COUNT, /* also for calls that never fail */
};

static struct {
    _Atomic int64_t countdowns[KIND_COUNT]; /* the call that takes one from 1 to 0 fails */
    char failed[104];                       /* which call that was, and where */
    _Atomic int64_t locks;                  /* how many have been taken */
} * plan;

__attribute__((constructor)) static void map_plan(void)
{
    int fd = open(getenv("FAULT_PLAN"), O_RDWR);
    void *mapped = mmap(NULL, sizeof *plan, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (mapped == MAP_FAILED)
        abort();
    close(fd);
    plan = mapped;
}

/* libev aborts when its arrays cannot grow, and libc and the loader allocate for themselves. */
static enum kind kind_of(const char *object, bool allocates)
{
    if (!allocates)
        return object[0] ? KIND_COUNT : SYSTEM_CALL;
    if (strstr(object, "/libev.") || strstr(object, "/libc.") || strstr(object, "/ld-"))
        return KIND_COUNT;
    return object[0] ? LIBRARY_ALLOCATION : OWN_ALLOCATION;
}

static bool fails(const char *name, void *caller, bool allocates)
{
    struct dl_find_object found;
    if (!plan || _dl_find_object(caller, &found) != 0)
        return false;
    const struct link_map *object = found.dlfo_link_map;
    enum kind kind = kind_of(object->l_name, allocates);
    if (kind == KIND_COUNT || atomic_fetch_sub(&plan->countdowns[kind], 1) != 1)
        return false;
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&lock);
    snprintf(plan->failed, sizeof plan->failed, "%s at %s+%#tx", name, basename(object->l_name),
             (char *)caller - (char *)found.dlfo_map_start);
    pthread_mutex_unlock(&lock);
    errno = ENOMEM;
    return true;
}

#define INTERPOSE(type, failure, allocates, name, parameters, ...)                                 \
    type name parameters                                                                           \
    {                                                                                              \
        static __typeof__(name) *_Atomic next;                                                     \
        if (!next)                                                                                 \
            next = dlsym(RTLD_NEXT, #name);                                                        \
        return fails(#name, __builtin_return_address(0), allocates) ? failure : next(__VA_ARGS__); \
    }
#define ALLOCATION(type, ...) INTERPOSE(type, NULL, true, __VA_ARGS__)
#define CALL(type, ...) INTERPOSE(type, -1, false, __VA_ARGS__)

ALLOCATION(void *, malloc, (size_t size), size)
ALLOCATION(void *, calloc, (size_t count, size_t size), count, size)
ALLOCATION(void *, realloc, (void *old, size_t size), old, size)
ALLOCATION(void *, reallocarray, (void *old, size_t count, size_t size), old, count, size)
ALLOCATION(char *, strdup, (const char *text), text)

CALL(int, socket, (int family, int type, int protocol), family, type, protocol)
CALL(int, bind, (int fd, __CONST_SOCKADDR_ARG name, socklen_t size), fd, name, size)
CALL(int, listen, (int fd, int backlog), fd, backlog)
CALL(int, connect, (int fd, __CONST_SOCKADDR_ARG name, socklen_t size), fd, name, size)
CALL(int, accept4, (int fd, __SOCKADDR_ARG name, socklen_t *size, int flags), fd, name, size, flags)
CALL(int, getsockname, (int fd, __SOCKADDR_ARG name, socklen_t *size), fd, name, size)
CALL(int, getsockopt, (int fd, int level, int option, void *value, socklen_t *size), fd, level,
     option, value, size)
CALL(int, setsockopt, (int fd, int level, int option, const void *value, socklen_t size), fd, level,
     option, value, size)
CALL(ssize_t, recv, (int fd, void *bytes, size_t size, int flags), fd, bytes, size, flags)
CALL(ssize_t, readv, (int fd, const struct iovec *vectors, int count), fd, vectors, count)
CALL(ssize_t, send, (int fd, const void *bytes, size_t size, int flags), fd, bytes, size, flags)
CALL(ssize_t, sendmsg, (int fd, const struct msghdr *message, int flags), fd, message, flags)

#define LOCK(name, type)                                                                           \
    int name(type *lock) /* NOLINT(bugprone-macro-parentheses) */                                  \
    {                                                                                              \
        static __typeof__(name) *_Atomic next;                                                     \
        if (!next)                                                                                 \
            next = dlsym(RTLD_NEXT, #name);                                                        \
        if (plan)                                                                                  \
            plan->locks++;                                                                         \
        return next(lock);                                                                         \
    }

LOCK(pthread_mutex_lock, pthread_mutex_t)
LOCK(pthread_rwlock_rdlock, pthread_rwlock_t)
LOCK(pthread_rwlock_wrlock, pthread_rwlock_t)
