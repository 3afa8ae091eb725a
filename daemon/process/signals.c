#include "process/signals.h"

#include "io/worker.h"

#include <signal.h>

static const int handled[] = {SIGHUP, SIGINT, SIGTERM};
/* With the real-time signals. SIGPIPE and SIGXFSZ leave the write to fail. */
static const int ignored[] = {SIGPIPE, SIGXFSZ, SIGXCPU, SIGUSR1,   SIGUSR2,  SIGALRM,
                              SIGPROF, SIGIO,   SIGPWR,  SIGVTALRM, SIGSTKFLT};

static void mask_handled(int how)
{
    sigset_t set;
    sigemptyset(&set);
    for (size_t i = 0; i < ARRAY_LENGTH(handled); i++)
        sigaddset(&set, handled[i]);
    pthread_sigmask(how, &set, NULL);
}

void signals_hold(void)
{
    mask_handled(SIG_BLOCK);
    for (size_t i = 0; i < ARRAY_LENGTH(ignored); i++)
        signal(ignored[i], SIG_IGN);
    for (int number = SIGRTMIN; number <= SIGRTMAX; number++)
        signal(number, SIG_IGN);
}

void signals_watch(void (*on_signal)(struct ev_loop *loop, ev_signal *watcher, int events))
{
    static ev_signal watchers[ARRAY_LENGTH(handled)];
    for (size_t i = 0; i < ARRAY_LENGTH(watchers); i++) {
        ev_signal_init(&watchers[i], on_signal, handled[i]);
        ev_signal_start(worker_loop(), &watchers[i]);
    }
    mask_handled(SIG_UNBLOCK);
    /* libev's default loop reaps on this signal. Children may have ended before it was made. */
    ev_feed_signal_event(worker_loop(), SIGCHLD);
}
