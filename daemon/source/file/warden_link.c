#include "source/file/warden_link.h"

#include "base/clock.h"
#include "io/worker.h"
#include "log/log.h"
#include "process/lifecycle.h"
#include "process/readiness.h"

#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

enum {
    START_PATIENCE_MS = 300 * 1000,
    /* A reload waits twice on the control thread, and must end before the watchdog ends it. */
    SHARE_OF_STALL_TIMEOUT = 3,
    ALONE_POLL_MS = 100,
    /* Whoever keeps changing the rules must not keep a processor busy. */
    RENEWAL_GAP_MS = 1000,
};

static const char gone[] =
    "the process that keeps the capture rules has ended. Replace or restart the daemon";

static int link_fd = -1;
static uint32_t last_number;
static struct warden_report latest;
static enum rules_state logged_state;
static ev_io link_watcher;
static ev_timer renewal;
static int64_t next_renewal_ms;

void warden_link_open(int fd)
{
    link_fd = fd;
}

static void send_order(enum warden_order order, const char *digest)
{
    struct warden_request request = {.number = ++last_number, .order = order};
    if (digest)
        memcpy(request.digest, digest, sizeof request.digest);
    /* A failure shows as silence, or as the end of the link. */
    send(link_fd, &request, sizeof request, MSG_NOSIGNAL | MSG_DONTWAIT);
}

/* False at the end of the link. */
static bool receive(void)
{
    struct warden_report report;
    ssize_t length = recv(link_fd, &report, sizeof report, MSG_DONTWAIT);
    if (length == sizeof report)
        latest = report;
    return length == sizeof report || (length < 0 && (errno == EAGAIN || errno == EINTR));
}

static bool ask(enum warden_order order, const char *digest, bool at_start, struct error *error)
{
    int64_t patience_ms =
        at_start ? START_PATIENCE_MS : settings.stall_timeout_ms / SHARE_OF_STALL_TIMEOUT;
    int64_t deadline_ms = clock_monotonic_ms() + patience_ms;
    send_order(order, digest);
    while (latest.number != last_number) {
        int64_t left_ms = deadline_ms - clock_monotonic_ms();
        if (left_ms <= 0)
            return error_set(error, "the capture rules take longer than a third of stallTimeout. "
                                    "Use --replace, which waits for them");
        poll(&(struct pollfd){.fd = link_fd, .events = POLLIN}, 1, (int)left_ms);
        if (!receive())
            return error_set(error, gone);
    }
    return !latest.fault.text[0] || error_set(error, "%s", latest.fault.text);
}

static void show_state(enum rules_state state)
{
    readiness_set(BLOCKER_CAPTURE, state != RULES_KEPT);
    if (state != logged_state && state == RULES_KEPT)
        LOG(LOG_INFO, LOG_CONFIG, "capture rules restored");
    else if (state != logged_state)
        LOG_FIELDS(LOG_ERROR, LOG_CONFIG, "capture rules are not in place",
                   LOG_TEXT("error", latest.cause.text));
    logged_state = state;
}

static void follow_state(void)
{
    bool changed = latest.state == RULES_CHANGED;
    bool alone = lifecycle_is_alone();
    show_state(changed && !alone ? RULES_KEPT : latest.state);
    ev_timer_stop(worker_loop(), &renewal);
    if (changed)
        worker_start_timer(&renewal,
                           alone ? MAX(next_renewal_ms - worker_now_ms(), 0) : ALONE_POLL_MS);
}

static void on_renewal(UNUSED struct ev_loop *loop, UNUSED ev_timer *timer, UNUSED int events)
{
    if (lifecycle_is_alone() && worker_now_ms() >= next_renewal_ms) {
        next_renewal_ms = worker_now_ms() + RENEWAL_GAP_MS;
        send_order(WARDEN_RENEW, NULL);
    }
    follow_state();
}

static void on_report(ev_io *watcher, UNUSED int events)
{
    if (!receive()) {
        ev_io_stop(worker_loop(), watcher);
        latest.state = RULES_LOST;
        error_set(&latest.cause, gone);
    }
    follow_state();
}

bool warden_link_apply(const char *digest, bool at_start, struct error *error)
{
    return ask(WARDEN_APPLY, digest, at_start, error);
}

void warden_link_settle(bool accepted, bool at_start)
{
    struct error error;
    if (!ask(accepted ? WARDEN_CONFIRM : WARDEN_UNDO, NULL, at_start, &error) && accepted)
        LOG_FIELDS(LOG_WARN, LOG_CONFIG, "capture rules not saved", LOG_TEXT("error", error.text));
    if (at_start) {
        ev_init(&renewal, on_renewal);
        worker_start_io(&link_watcher, on_report, link_fd, EV_READ);
    }
    follow_state();
}

void warden_link_fall_back(struct error *error)
{
    struct error note;
    if (link_fd < 0 || ask(WARDEN_FALL_BACK, NULL, true, &note) || latest.number != last_number)
        return;
    struct error before = *error;
    error_set(error, "%s%s", before.text, note.text);
}

const char *warden_link_complaint(void)
{
    return logged_state == RULES_KEPT ? NULL : latest.cause.text;
}
