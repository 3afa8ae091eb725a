#include "process/carrier.h"

#include "io/worker.h"
#include "log/log.h"
#include "process/launcher.h"
#include "process/lifecycle.h"
#include "process/readiness.h"
#include "settings/settings.h"

#include <poll.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    ROOM_PAUSE_MS = 10,
    EXIT_PATIENCE_MS = 5000,
    /* Deaths are a loop if more than this many come with no steady carrier between them. */
    PROMPT_RESTARTS = 3,
    STEADY_MS = 10000,
    FIRST_DELAY_MS = 100,
    LONGEST_DELAY_MS = 5000,
};

static enum {
    CARRIER_ABSENT,
    CARRIER_RUNNING,
    CARRIER_DYING, /* its channel is closed, and its exit is awaited */
} state;

static struct {
    bool (*set_up)(struct error *error);
    void (*on_ended)(void);
    ev_io channel;
    ev_child exit;
    const char *dismissal; /* why the keeper ended it, or NULL */
    ev_timer restart;
    ev_timer steadiness;
    uint64_t deaths;
    unsigned recent_deaths;
} carrier;

/* Less than the watchdog has for the keeper, which waits with its loop stopped. */
static int64_t patience_ms(void)
{
    return settings.stall_timeout_ms / 3 * 2;
}

static void dismiss(const char *cause)
{
    if (state != CARRIER_RUNNING)
        return;
    state = CARRIER_DYING;
    /* Once reaped, its number may be another's. One that is dying keeps its own exit status. */
    if (!ev_is_pending(&carrier.exit))
        kill(carrier.exit.pid, SIGKILL);
    carrier.dismissal = cause;
    ev_io_stop(worker_loop(), &carrier.channel);
    close(carrier.channel.fd);
    readiness_set(BLOCKER_CARRIER, true);
}

static const char *cause_of_break(void)
{
    struct pollfd channel = {carrier.channel.fd, 0, 0};
    return poll(&channel, 1, 0) == 1 ? NULL : "it did not answer as it must";
}

/* A carrier speaks only when it is spoken to. */
static void on_channel(UNUSED ev_io *watcher, UNUSED int events)
{
    struct pollfd channel = {carrier.channel.fd, POLLIN, 0};
    if (poll(&channel, 1, 0) == 1)
        dismiss(cause_of_break());
}

enum order_outcome carrier_try(const struct message *order, struct message *answer, bool takes_body)
{
    assert(worker_is_control());
    if (state != CARRIER_RUNNING)
        return ORDER_LOST;
    int saved_errno = errno; /* orders are given in the midst of others' work */
    struct message unwanted = {0};
    struct message *reply = answer ?: &unwanted;
    enum channel_result result =
        channel_send(carrier.channel.fd, order, patience_ms())
            ? channel_receive(carrier.channel.fd, reply, takes_body, patience_ms())
            : CHANNEL_BROKEN;
    enum order_outcome outcome = result == CHANNEL_BROKEN || reply->kind >= ORDER_LOST ? ORDER_LOST
                                 : result == CHANNEL_NO_ROOM ? ORDER_NO_ROOM
                                                             : reply->kind;
    if (outcome == ORDER_LOST)
        dismiss(cause_of_break());
    message_free(&unwanted);
    errno = saved_errno;
    return outcome;
}

bool carrier_await_room(unsigned *waits)
{
    if (++*waits > patience_ms() / ROOM_PAUSE_MS)
        dismiss("memory ran out, so it could not be kept up to date");
    if (state == CARRIER_RUNNING)
        poll(NULL, 0, ROOM_PAUSE_MS);
    return state == CARRIER_RUNNING;
}

enum order_outcome carrier_order(const struct message *order, struct message *answer,
                                 bool takes_body)
{
    for (unsigned waits = 0;;) {
        enum order_outcome outcome = carrier_try(order, answer, takes_body);
        if (outcome != ORDER_NO_ROOM)
            return outcome;
        if (answer)
            message_free(answer);
        carrier_await_room(&waits);
    }
}

void carrier_order_written(enum order_kind kind, void (*write)(struct codec *codec, void *context),
                           void *context)
{
    for (unsigned waits = 0; state == CARRIER_RUNNING; carrier_await_room(&waits)) {
        struct buffer bytes = {.is_shared = true};
        struct codec codec = {.out = &bytes};
        write(&codec, context);
        bool is_written = !codec_has_failed(&codec);
        arena_free(&codec.arena);
        if (is_written)
            carrier_order(&(struct message){kind, .bytes = {bytes.length, bytes.data}}, NULL,
                          false);
        buffer_free(&bytes);
        if (is_written)
            return;
    }
}

void carrier_refusal(const struct message *answer, struct error *out)
{
    size_t length = MIN(answer->bytes.len, sizeof out->text - 1);
    error_set(out, "%.*s", (int)length, length ? (const char *)answer->bytes.data : "");
    /* Another daemon would refuse a message whose text is not UTF-8. */
    for (char *at = out->text; *at; at++)
        if ((unsigned char)*at >= 0x80)
            *at = '?';
}

static bool is_in_a_loop(void)
{
    return carrier.recent_deaths > PROMPT_RESTARTS;
}

static void on_steady(UNUSED struct ev_loop *loop, UNUSED ev_timer *timer, UNUSED int events)
{
    carrier.recent_deaths = 0;
    readiness_set(BLOCKER_CARRIER, state != CARRIER_RUNNING);
}

static void note_death(const char *cause)
{
    carrier.deaths++;
    carrier.recent_deaths++;
    ev_timer_stop(worker_loop(), &carrier.steadiness);
    unsigned doublings = MIN(carrier.recent_deaths - PROMPT_RESTARTS - 1, 16);
    int64_t delay_ms = is_in_a_loop() ? MIN(FIRST_DELAY_MS << doublings, LONGEST_DELAY_MS) : 0;
    LOG_FIELDS(LOG_ERROR, LOG_APP, "the carrier died, and its connections with it",
               LOG_TEXT("cause", cause), LOG_NUMBER("count", carrier.deaths),
               LOG_NUMBER("restart_in_ms", delay_ms));
    worker_start_timer(&carrier.restart, delay_ms);
}

static void on_exit_seen(struct ev_loop *loop, ev_child *watcher, UNUSED int events)
{
    ev_child_stop(loop, watcher);
    if (state == CARRIER_RUNNING) {
        ev_io_stop(loop, &carrier.channel);
        close(carrier.channel.fd);
    }
    state = CARRIER_ABSENT;
    readiness_set(BLOCKER_CARRIER, true);
    struct error cause;
    if (WIFSIGNALED(watcher->rstatus))
        error_set(&cause, "signal SIG%s", sigabbrev_np(WTERMSIG(watcher->rstatus)) ?: "?");
    else
        error_set(&cause, "exit status %d", WEXITSTATUS(watcher->rstatus));
    note_death(carrier.dismissal ?: cause.text);
}

static bool launch(struct error *error)
{
    assert(state == CARRIER_ABSENT);
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends) != 0)
        return error_set(error, "cannot start the carrier: %s", strerror(errno));
    pid_t pid = launcher_launch(ends[1], patience_ms(), error);
    close(ends[1]);
    if (pid <= 0) {
        close(ends[0]);
        return false;
    }
    state = CARRIER_RUNNING;
    carrier.dismissal = NULL;
    ev_child_init(&carrier.exit, on_exit_seen, pid, 0);
    ev_child_start(worker_loop(), &carrier.exit);
    worker_start_io(&carrier.channel, on_channel, ends[0], EV_READ);
    error_set(error, "the carrier ended as it started");
    if (!carrier.set_up(error) || state != CARRIER_RUNNING) {
        dismiss(NULL);
        return false;
    }
    readiness_set(BLOCKER_CARRIER, is_in_a_loop());
    if (carrier.recent_deaths > 0)
        worker_start_timer(&carrier.steadiness, STEADY_MS);
    return true;
}

static void on_restart(UNUSED struct ev_loop *loop, UNUSED ev_timer *timer, UNUSED int events)
{
    struct error error;
    if (lifecycle_stage() > LIFECYCLE_SERVING) {
        carrier.on_ended();
    } else if (launch(&error)) {
        LOG_FIELDS(LOG_INFO, LOG_APP, "carrier restarted", LOG_NUMBER("pid", carrier.exit.pid));
    } else if (launcher_is_gone()) {
        /* No carrier will ever come, so whoever started the daemon had better start it again. */
        LOG_FIELDS(LOG_ERROR, LOG_APP, "cannot restart the carrier", LOG_TEXT("error", error.text));
        log_stop();
        _exit(EXIT_FAILURE);
    } else {
        LOG_FIELDS(LOG_ERROR, LOG_APP, "cannot restart the carrier", LOG_TEXT("error", error.text));
        if (state == CARRIER_ABSENT)
            worker_start_timer(&carrier.restart, LONGEST_DELAY_MS / 5);
    }
}

bool carrier_start(bool (*set_up)(struct error *error), void (*on_ended)(void), struct error *error)
{
    carrier.set_up = set_up;
    carrier.on_ended = on_ended;
    ev_init(&carrier.restart, on_restart);
    ev_init(&carrier.steadiness, on_steady);
    return launch(error);
}

void carrier_stop(void)
{
    if (state == CARRIER_RUNNING) {
        shutdown(carrier.channel.fd, SHUT_WR);
        poll(&(struct pollfd){carrier.channel.fd, 0, 0}, 1, EXIT_PATIENCE_MS);
        dismiss(NULL);
    }
    /* Its ports are then free for the next daemon. */
    if (state == CARRIER_DYING && !ev_is_pending(&carrier.exit))
        waitpid(carrier.exit.pid, NULL, 0);
    state = CARRIER_ABSENT;
}

bool carrier_is_running(void)
{
    return state == CARRIER_RUNNING;
}

uint64_t carrier_deaths(void)
{
    return carrier.deaths;
}
