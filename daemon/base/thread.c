#include "base/thread.h"

#include "base/crash.h"

#include <semaphore.h>
#include <string.h>

struct launch {
    const char *name;
    void (*run)(void *argument);
    void *argument;
    sem_t begun;
};

static void *begin(void *argument)
{
    struct launch *launch = argument;
    void (*run)(void *argument) = launch->run;
    argument = launch->argument;
    pthread_setname_np(pthread_self(), launch->name);
    crash_prepare_thread();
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
    /* A thread's first steps make calls that the filter of io/confinement.h forbids. */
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
