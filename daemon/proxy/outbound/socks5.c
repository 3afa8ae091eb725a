#include "proxy/outbound/socks5.h"

#include "dns/resolver.h"
#include "proxy/outbound/outbound.h"
#include "proxy/outbound/socks5_message.h"
#include "settings/settings.h"

struct dialogue {
    struct setup setup;
    struct site *site;
    ev_io watcher;
    ev_timer deadline;
    struct resolver_lookup *lookup;
    bool greeted;
    size_t length;
    uint8_t message[SOCKS5_MOST_MESSAGE_BYTES];
};

/* A client that missed an answer would take the next bytes for it. */
static void answer(int fd, const uint8_t *bytes, size_t length)
{
    if (socket_send(fd, bytes, length) != (ssize_t)length)
        socket_abort(fd);
}

static void send_reply(struct flow *flow, enum socks5_result result)
{
    /* The bound address is 0.0.0.0:0. */
    const uint8_t reply[10] = {SOCKS5_VERSION, (uint8_t)result, 0, 1};
    int fd = flow->relay.local.watcher.fd;
    answer(fd, reply, result == SOCKS5_NO_ACCEPTABLE_METHOD ? 2 : sizeof reply);
    if (result == SOCKS5_OK)
        return;
    /* The reply tells of the failure. Unread input would turn the close into a reset. */
    socket_discard(fd, 64 * KIB);
    relay_set_socket(&flow->relay.local, -1);
    socket_close_cleanly(fd);
}

/* The reply waits for the outcome, so that a client can tell why it failed. */
static void report(struct flow *flow, enum reason reason)
{
    enum socks5_result result = SOCKS5_GENERAL_FAILURE;
    if (reason == REASON_NONE)
        result = SOCKS5_OK;
    else if (reason == REASON_DENIED)
        result = SOCKS5_NOT_ALLOWED;
    else if (reason == REASON_NO_ROUTE || reason == REASON_TUNNEL_BLOCKED)
        result = SOCKS5_HOST_UNREACHABLE;
    else if (reason == REASON_CONNECT_FAILED || reason == REASON_BAD_STATUS)
        result = SOCKS5_CONNECTION_REFUSED;
    send_reply(flow, result);
}

static void release(struct setup *setup, UNUSED enum reason reason)
{
    struct dialogue *dialogue = (struct dialogue *)setup;
    ev_io_stop(worker_loop(), &dialogue->watcher);
    ev_timer_stop(worker_loop(), &dialogue->deadline);
    if (dialogue->lookup)
        resolver_cancel(dialogue->lookup);
}

static void refuse(struct dialogue *dialogue, enum socks5_result result, const char *cause)
{
    ev_io_stop(worker_loop(), &dialogue->watcher);
    send_reply(dialogue->setup.flow, result);
    flow_close(dialogue->setup.flow, REASON_BAD_REQUEST, cause);
}

static void on_resolved(void *context, const struct ip *ips, size_t count, const char *failure)
{
    struct dialogue *dialogue = context;
    struct flow *flow = dialogue->setup.flow;
    dialogue->lookup = NULL;
    if (count == 0) {
        struct error cause;
        error_set(&cause, "SOCKS5: resolving the target: %s", failure);
        refuse(dialogue, SOCKS5_HOST_UNREACHABLE, cause.text);
        return;
    }
    flow->facts.original.ip = ips[0];
    outbound_start(dialogue->site, flow, report);
}

static void on_request(struct dialogue *dialogue, const struct socks5_target *target)
{
    struct flow *flow = dialogue->setup.flow;
    ev_io_stop(worker_loop(), &dialogue->watcher);
    flow->facts.original = target->address;
    if (!target->hostname[0])
        outbound_start(dialogue->site, flow, report);
    else if (!settings.dns_enabled)
        refuse(dialogue, SOCKS5_NOT_SUPPORTED, "SOCKS5: a hostname needs the DNS proxy");
    else if (!(dialogue->lookup = resolver_lookup_for_pod(dialogue->site->pod, target->hostname,
                                                          ip_is_v4(&flow->facts.source.ip),
                                                          on_resolved, dialogue)))
        refuse(dialogue, SOCKS5_GENERAL_FAILURE, "out of memory");
}

/* Peeks first, and takes only the message: a client may send its payload without waiting. */
static void on_readable(ev_io *watcher, UNUSED int events)
{
    struct dialogue *dialogue = CONTAINER_OF(watcher, struct dialogue, watcher);
    ssize_t seen = recv(watcher->fd, dialogue->message + dialogue->length,
                        sizeof dialogue->message - dialogue->length, MSG_PEEK);
    if (seen < 0 && errno == EAGAIN)
        return;
    if (seen <= 0) {
        refuse(dialogue, dialogue->greeted ? SOCKS5_GENERAL_FAILURE : SOCKS5_NO_ACCEPTABLE_METHOD,
               "SOCKS5: the client left before its request was complete");
        return;
    }
    CBS input;
    struct socks5_target target;
    CBS_init(&input, dialogue->message, dialogue->length + (size_t)seen);
    enum socks5_result result =
        dialogue->greeted ? socks5_read_request(&input, &target) : socks5_read_greeting(&input);
    size_t taken = (size_t)seen - (result == SOCKS5_OK ? CBS_len(&input) : 0);
    if (socket_discard(watcher->fd, taken) != (ssize_t)taken) {
        flow_close(dialogue->setup.flow, REASON_RESET, "SOCKS5: the request could not be read");
        return;
    }
    dialogue->length += taken;
    if (result == SOCKS5_NEED_MORE)
        return;
    if (result != SOCKS5_OK) {
        refuse(dialogue, result, "SOCKS5: only CONNECT without authentication is supported");
    } else if (dialogue->greeted) {
        on_request(dialogue, &target);
    } else {
        dialogue->greeted = true;
        dialogue->length = 0;
        answer(watcher->fd, (const uint8_t[]){SOCKS5_VERSION, 0}, 2);
    }
}

static void on_deadline(UNUSED struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    flow_close(CONTAINER_OF(timer, struct dialogue, deadline)->setup.flow, REASON_TIMEOUT,
               "SOCKS5: no target in time");
}

void socks5_accept(struct site *site, int fd, const struct address *client)
{
    struct flow *flow = flow_capture(&site->flows, false, fd, client);
    struct dialogue *dialogue = flow ? flow_begin_setup(flow, sizeof *dialogue, release) : NULL;
    if (!dialogue)
        return;
    dialogue->site = site;
    worker_start_io(&dialogue->watcher, on_readable, fd, EV_READ);
    ev_init(&dialogue->deadline, on_deadline);
    worker_start_timer(&dialogue->deadline, settings.handshake_timeout_ms);
}
