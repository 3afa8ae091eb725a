#include "base/thread.h"

#include <semaphore.h>
#include <sys/mman.h>

struct launch {
    const char *name;
    void (*run)(void *argument);
    void *argument;
    sem_t begun;
};

void thread_prepare_for_faults(void)
{
    static const int faults[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT, SIGSYS};
    stack_t stack = {.ss_size = 128 * KIB};
    stack.ss_sp =
        mmap(NULL, stack.ss_size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (stack.ss_sp != MAP_FAILED)
        sigaltstack(&stack, NULL);
    sigset_t set;
    sigemptyset(&set);
    for (size_t i = 0; i < ARRAY_LENGTH(faults); i++)
        sigaddset(&set, faults[i]);
    pthread_sigmask(SIG_UNBLOCK, &set, NULL);
}

static void *begin(void *argument)
{
    struct launch *launch = argument;
    void (*run)(void *argument) = launch->run;
    argument = launch->argument;
    pthread_setname_np(pthread_self(), launch->name);
    thread_prepare_for_faults();
    sem_post(&launch->begun);
    run(argument);
    return NULL;
}

bool thread_start(const char *name, void (*run)(void *argument), void *argument, pthread_t *out,
                  struct error *error)
{
    struct launch launch = {.name = name, .run = run, .argument = argument};
    sigset_t all;
    sigset_t before;
    pthread_t thread;
    sem_init(&launch.begun, 0, 0);
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int cause = pthread_create(&thread, NULL, begin, &launch);
    /* A thread's first steps make calls that the filter of process/call_filter.h forbids. */
    while (cause == 0 && sem_wait(&launch.begun) != 0)
        continue;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    sem_destroy(&launch.begun);
    if (cause != 0)
        return error_set(error, "cannot start the thread %s: %s", name, strerror(cause));
    pthread_detach(thread);
    if (out)
        *out = thread;
    return true;
}
