/* Each attempt has a socket of its own, so the kernel picks a fresh random port and drops datagrams
 * from anyone but the server. A c-ares channel would keep one port, and cost 70 KB for each pod. */
#include "dns/dns_upstream.h"

#include "dns/dns_stream.h"
#include "dns/resolv_conf.h"
#include "io/worker.h"
#include "log/log.h"
#include "settings/settings.h"

#include <openssl/rand.h>
#include <stdatomic.h>

enum {
    RESEND_MS = 1000
};

struct dns_upstream {
    const struct place *place;
    const struct dns_question *question;
    const struct resolv_conf *conf;
    dns_upstream_done *done;
    void *context;
    size_t first_server;
    size_t attempts;
    int64_t deadline_ms;
    int64_t attempt_deadline_ms;
    ev_io socket; /* active while there is one */
    ev_timer timer;
    struct queue output; /* TCP only */
    struct buffer input;
    uint8_t query[]; /* with our id */
};

/* The server that answered last is asked first, so a dead one delays few queries. */
static atomic_size_t preferred_server;

static size_t present_server(const struct dns_upstream *upstream)
{
    return (upstream->first_server + upstream->attempts - 1) % upstream->conf->server_count;
}

static void end_attempt(struct dns_upstream *upstream)
{
    ev_timer_stop(worker_loop(), &upstream->timer);
    if (worker_watched(&upstream->socket)) {
        ev_io_stop(worker_loop(), &upstream->socket);
        share_close(upstream->socket.fd);
    }
    queue_clear(&upstream->output);
    buffer_free(&upstream->input);
}

void dns_upstream_cancel(struct dns_upstream *upstream)
{
    if (!upstream)
        return;
    end_attempt(upstream);
    free(upstream);
}

static void finish(struct dns_upstream *upstream, const uint8_t *reply, size_t length)
{
    dns_upstream_done *done = upstream->done;
    void *context = upstream->context;
    struct buffer input = upstream->input; /* `reply` may point into it */
    upstream->input = (struct buffer){0};
    if (reply)
        preferred_server = present_server(upstream);
    dns_upstream_cancel(upstream);
    done(context, reply, length);
    buffer_free(&input);
}

static void report(const struct dns_upstream *upstream, const char *cause)
{
    const struct address *server = &upstream->conf->servers[present_server(upstream)];
    LOG_RATIONED(LOG_WARN, LOG_DNS, "name server failed",
                 LOG_TEXT("server", address_text(server).text), LOG_TEXT("error", cause));
}

static bool send_datagram(const struct dns_upstream *upstream)
{
    return socket_send(upstream->socket.fd, upstream->query, upstream->question->query_length) >= 0;
}

static void on_socket(ev_io *watcher, int events);

static bool ask(struct dns_upstream *upstream, const struct address *server)
{
    bool over_tcp = upstream->question->over_tcp;
    union socket_address name;
    socklen_t name_length = address_to_socket(server, &name);
    int fd = over_tcp ? socket_dial(upstream->place, NULL, server, 0)
                      : socket_open(upstream->place, name.any.sa_family, SOCK_DGRAM);
    if (fd < 0)
        return false;
    worker_start_io(&upstream->socket, on_socket, fd, over_tcp ? EV_WRITE : EV_READ);
    /* A fresh id, since the client's may be easy to guess. */
    RAND_bytes(upstream->query, NS_INT16SZ);
    if (over_tcp)
        return dns_stream_queue(&upstream->output, upstream->query,
                                upstream->question->query_length);
    return connect(fd, &name.any, name_length) == 0 && send_datagram(upstream);
}

static void start_timer(struct dns_upstream *upstream)
{
    worker_start_timer(&upstream->timer,
                       MIN(upstream->attempt_deadline_ms - worker_now_ms(), RESEND_MS));
}

/* False when no server is left. Those that are left share the remaining time. */
static bool begin_attempt(struct dns_upstream *upstream)
{
    while (upstream->attempts < upstream->conf->server_count) {
        int64_t left = (int64_t)(upstream->conf->server_count - upstream->attempts++);
        int64_t now_ms = worker_now_ms();
        upstream->attempt_deadline_ms = now_ms + (upstream->deadline_ms - now_ms) / left;
        end_attempt(upstream);
        if (ask(upstream, &upstream->conf->servers[present_server(upstream)])) {
            start_timer(upstream);
            return true;
        }
        report(upstream, strerror(errno));
    }
    return false;
}

static void fail_attempt(struct dns_upstream *upstream, const char *cause)
{
    report(upstream, cause);
    if (!begin_attempt(upstream))
        finish(upstream, NULL, 0);
}

static bool matches(const struct dns_upstream *upstream, const uint8_t *reply, size_t length)
{
    return dns_reply_matches(upstream->question, (uint16_t)ns_get16(upstream->query), reply,
                             length);
}

static void read_datagram(struct dns_upstream *upstream)
{
    uint8_t reply[DNS_MOST_DATAGRAM + 1]; /* so that a longer one is seen not to fit */
    ssize_t length = recv(upstream->socket.fd, reply, sizeof reply, 0);
    if (length < 0 && errno != EAGAIN)
        fail_attempt(upstream, strerror(errno));
    else if (length > 0 && matches(upstream, reply, (size_t)length))
        finish(upstream, reply, (size_t)length);
}

static void serve_stream(struct dns_upstream *upstream)
{
    if (upstream->output.length > 0) {
        if (socket_send_queue(upstream->socket.fd, &upstream->output) < 0)
            fail_attempt(upstream, strerror(errno));
        else if (upstream->output.length == 0)
            worker_watch(&upstream->socket, EV_READ);
        return;
    }
    struct buffer *input = &upstream->input;
    enum dns_stream_result result = dns_stream_read(upstream->socket.fd, input);
    if (result == DNS_STREAM_MESSAGE && matches(upstream, input->data, input->length))
        finish(upstream, input->data, input->length);
    else if (result != DNS_STREAM_WAIT)
        fail_attempt(upstream, "no reply to the question came over TCP");
}

static void on_socket(ev_io *watcher, UNUSED int events)
{
    struct dns_upstream *upstream = CONTAINER_OF(watcher, struct dns_upstream, socket);
    if (upstream->question->over_tcp)
        serve_stream(upstream);
    else
        read_datagram(upstream);
}

static void on_timer(UNUSED struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    struct dns_upstream *upstream = CONTAINER_OF(timer, struct dns_upstream, timer);
    if (worker_now_ms() >= upstream->attempt_deadline_ms)
        fail_attempt(upstream, "no reply in time");
    else if (!upstream->question->over_tcp && !send_datagram(upstream))
        fail_attempt(upstream, strerror(errno));
    else
        start_timer(upstream);
}

struct dns_upstream *dns_upstream_start(const struct place *place,
                                        const struct dns_question *question,
                                        dns_upstream_done *done, void *context)
{
    const struct resolv_conf *conf = resolv_conf_get();
    struct dns_upstream *upstream = conf ? malloc(sizeof *upstream + question->query_length) : NULL;
    if (!upstream)
        return NULL;
    *upstream = (struct dns_upstream){
        .place = place,
        .question = question,
        .conf = conf,
        .done = done,
        .context = context,
        .first_server = preferred_server,
        .deadline_ms = worker_now_ms() + settings.dns_timeout_ms,
    };
    memcpy(upstream->query, question->query, question->query_length);
    ev_init(&upstream->timer, on_timer);
    if (begin_attempt(upstream))
        return upstream;
    dns_upstream_cancel(upstream);
    return NULL;
}
