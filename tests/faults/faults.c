/* Preloaded into the daemon, this fails the allocations or system calls of a test's choosing,
 * and moves the wall clock.
 * The two share the file that HBONED_TEST_FAULT_PLAN names; see tests/e2e/testbed/faults.py. */
#include <dlfcn.h>
#include <errno.h>
#include <ev.h>
#include <fcntl.h>
#include <link.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <sys/uio.h>
#include <time.h>
#include <unistd.h>

enum kind {
    OWN_ALLOCATION,
    LIBRARY_ALLOCATION,
    SYSTEM_CALL,
    KIND_COUNT, /* also for calls that never fail */
};

static struct {
    _Atomic int64_t countdowns[KIND_COUNT]; /* the call that takes one from 1 to 0 fails */
    _Atomic char failed[104];               /* which call that was, and where */
    _Atomic int64_t locks;                  /* how many have been taken */
    _Atomic int64_t droughts[KIND_COUNT];   /* while one is set, all calls of its kind fail */
    _Atomic int64_t error;                  /* for errno */
    /* Where the daemon allocates for BoringSSL. */
    ptrdiff_t tls_allocator_start;
    ptrdiff_t tls_allocator_end;
    int64_t spares_event_loop; /* libev aborts if it gets no memory, as it can with no reserve */
    _Atomic int64_t close_delay_us;
    ptrdiff_t gcov_start; /* if not 0, where gcov's code begins, which checks no allocation */
    _Atomic int64_t wall_clock_offset_s;
    _Atomic int64_t
        read_cost_us; /* of processor time, so that a slow test can make a worker busy */
} * plan;

__attribute__((constructor)) static void map_plan(void)
{
    int fd = open(getenv("HBONED_TEST_FAULT_PLAN"), O_RDWR);
    void *mapped = mmap(NULL, sizeof *plan, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (mapped == MAP_FAILED)
        abort();
    close(fd);
    plan = mapped;
}

static enum kind kind_of(const char *object, ptrdiff_t offset, bool allocates)
{
    bool is_event_loop = strstr(object, "/libev.");
    if (!allocates)
        return !object[0] || is_event_loop ? SYSTEM_CALL : KIND_COUNT;
    if ((is_event_loop && plan->spares_event_loop) || strstr(object, "/ld-"))
        return KIND_COUNT;
    if (!object[0] && plan->gcov_start && offset >= plan->gcov_start)
        return KIND_COUNT;
    bool is_for_tls = offset >= plan->tls_allocator_start && offset < plan->tls_allocator_end;
    return object[0] || is_for_tls ? LIBRARY_ALLOCATION : OWN_ALLOCATION;
}

static bool fails(const char *name, void *caller, bool allocates)
{
    struct dl_find_object found;
    if (!plan || _dl_find_object(caller, &found) != 0)
        return false;
    const char *object = found.dlfo_link_map->l_name;
    ptrdiff_t offset = (char *)caller - (char *)found.dlfo_map_start;
    enum kind kind = kind_of(object, offset, allocates);
    if (kind == KIND_COUNT ||
        (!plan->droughts[kind] && atomic_fetch_sub(&plan->countdowns[kind], 1) != 1))
        return false;
    /* ThreadSanitizer sees this library's calls but not its atomics, so no call writes the plan. */
    char note[sizeof plan->failed] = "";
    snprintf(note, sizeof note, "%s at %s+%#tx", name, basename(object), offset);
    for (size_t i = 0; i < sizeof note; i++)
        plan->failed[i] = note[i];
    errno = allocates ? ENOMEM : (int)plan->error;
    return true;
}

void ev_set_allocator(void *(*resize)(void *memory, long size))
{
    __typeof__(ev_set_allocator) *next = dlsym(RTLD_NEXT, "ev_set_allocator");
    if (!plan->spares_event_loop)
        next(resize);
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
CALL(ssize_t, readv, (int fd, const struct iovec *vectors, int count), fd, vectors, count)
CALL(ssize_t, send, (int fd, const void *bytes, size_t size, int flags), fd, bytes, size, flags)
CALL(ssize_t, sendmsg, (int fd, const struct msghdr *message, int flags), fd, message, flags)
CALL(ssize_t, recvfrom,
     (int fd, void *bytes, size_t size, int flags, __SOCKADDR_ARG name, socklen_t *name_size), fd,
     bytes, size, flags, name, name_size)
CALL(ssize_t, recvmsg, (int fd, struct msghdr *message, int flags), fd, message, flags)
CALL(ssize_t, sendto,
     (int fd, const void *bytes, size_t size, int flags, __CONST_SOCKADDR_ARG name,
      socklen_t name_size),
     fd, bytes, size, flags, name, name_size)
CALL(int, shutdown, (int fd, int how), fd, how)
CALL(int, setns, (int fd, int type), fd, type)

static int64_t thread_time_us(void)
{
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

ssize_t recv(int fd, void *bytes, size_t size, int flags)
{
    static __typeof__(recv) *_Atomic next;
    if (!next)
        next = dlsym(RTLD_NEXT, "recv");
    for (int64_t start_us = plan && plan->read_cost_us ? thread_time_us() : 0;
         start_us && thread_time_us() - start_us < plan->read_cost_us;)
        continue;
    return fails("recv", __builtin_return_address(0), false) ? -1 : next(fd, bytes, size, flags);
}

/* Only adding a descriptor takes the kernel's memory. */
int epoll_ctl(int poller, int operation, int fd, struct epoll_event *event)
{
    static __typeof__(epoll_ctl) *_Atomic next;
    if (!next)
        next = dlsym(RTLD_NEXT, "epoll_ctl");
    if (operation != EPOLL_CTL_ADD || !fails("epoll_ctl", __builtin_return_address(0), false))
        return next(poller, operation, fd, event);
    errno = ENOMEM;
    return -1;
}

int close(int fd)
{
    static __typeof__(close) *_Atomic next;
    if (!next)
        next = dlsym(RTLD_NEXT, "close");
    if (plan && plan->close_delay_us)
        usleep((useconds_t)plan->close_delay_us);
    return next(fd);
}

int clock_gettime(clockid_t clock, struct timespec *now)
{
    static __typeof__(clock_gettime) *_Atomic next;
    if (!next)
        next = dlsym(RTLD_NEXT, "clock_gettime");
    int result = next(clock, now);
    if (plan && clock == CLOCK_REALTIME)
        now->tv_sec += plan->wall_clock_offset_s;
    return result;
}

/* For the libraries, which read the wall clock in other ways. */
int gettimeofday(struct timeval *now, __attribute__((unused)) void *zone)
{
    struct timespec exact;
    clock_gettime(CLOCK_REALTIME, &exact);
    *now = (struct timeval){exact.tv_sec, exact.tv_nsec / 1000};
    return 0;
}

time_t time(time_t *out)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return out ? *out = now.tv_sec : now.tv_sec;
}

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
