#include "proxy/outbound/attempt.h"

#include "base/name.h"
#include "proxy/baggage.h"
#include "settings/settings.h"
#include "telemetry/counters.h"
#include "telemetry/dns_metrics.h"

/* For a CONNECT that the peer did not process, or whose pooled tunnel turned out dead. */
enum {
    MOST_RETRIES = 3
};

static void find_tunnel(struct attempt *attempt);

static void fail(struct attempt *attempt, enum reason reason, const char *cause)
{
    attempt_cancel(attempt);
    attempt->handler->on_failed(attempt, reason, cause);
}

static void retry_or_fail(struct attempt *attempt, enum reason reason, const char *cause)
{
    bool harmless = reason == REASON_REFUSED_STREAM || reason == REASON_TUNNEL_LOST;
    if (!harmless || attempt->retries++ == MOST_RETRIES) {
        fail(attempt, reason, cause);
        return;
    }
    counters[COUNTER_RETRIES]++;
    attempt_cancel(attempt);
    find_tunnel(attempt);
}

static void on_deadline(UNUSED struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    struct attempt *attempt = CONTAINER_OF(timer, struct attempt, deadline);
    struct error cause;
    error_set(&cause, "no answer to CONNECT from %s in %lld ms",
              address_text(&attempt->next_hop).text, (long long)settings.response_timeout_ms);
    fail(attempt, REASON_TIMEOUT, cause.text);
}

static void on_response(void *owner, unsigned status, const char *baggage);

static void on_reset(void *owner, enum reason reason, const char *cause)
{
    retry_or_fail(owner, reason == REASON_NONE ? REASON_RESET : reason, cause);
}

/* A SOCKS5 client comes from loopback, but stands for its pod in the family of its target. */
static struct address application_address(const struct flow_facts *facts)
{
    const struct ip *own = workload_first_ip(facts->source_workload, ip_is_v4(&facts->original.ip));
    return own && ip_is_loopback(&facts->source.ip) ? (struct address){*own, facts->source.port}
                                                    : facts->source;
}

static void send_connect(struct attempt *attempt, struct tunnel *tunnel)
{
    static const struct stream_handler handler = {.on_response = on_response, .on_reset = on_reset};
    const struct flow *flow = attempt->flow;
    const char *hostname = attempt->route->authority_hostname;
    char authority[HOSTNAME_SIZE + sizeof ":65535"];
    char forwarded[FORWARDED_SIZE];
    char traceparent[TRACEPARENT_SIZE];
    if (hostname)
        snprintf(authority, sizeof authority, "%s:%u", hostname, attempt->authority.port);
    else
        stpcpy(authority, address_text(&attempt->authority).text);
    struct address application = application_address(&flow->facts);
    forwarded_format(forwarded, &application,
                     flow->facts.service ? flow->facts.service->hostname : NULL);
    traceparent_format(traceparent, attempt->dice);
    struct connect_request request = {authority, attempt->site->baggage, forwarded, traceparent,
                                      attempt->in_inner ? settings.network : NULL};

    name_unref(attempt->peer_identity);
    attempt->peer_identity = name_ref(tls_peer_identity(tunnel_view(tunnel).tls));
    attempt->stream = h2_open_stream(tunnel_h2(tunnel), &request, &handler, attempt);
    if (!attempt->stream) {
        fail(attempt, REASON_OVERLOADED, "out of memory");
        return;
    }
    ev_timer_stop(worker_loop(), &attempt->deadline);
    ev_init(&attempt->deadline, on_deadline);
    worker_start_timer(&attempt->deadline, settings.response_timeout_ms);
}

static void on_inner_room(void *owner, struct tunnel *inner)
{
    struct attempt *attempt = owner;
    attempt->inner = NULL;
    attempt->in_inner = true;
    tunnel_set_owner(inner, NULL, NULL);
    send_connect(attempt, inner);
    h2_retire(tunnel_h2(inner)); /* never pooled, so that the gateway balances each connection */
}

static void on_inner_closed(void *owner, UNUSED struct tunnel *inner, enum reason reason,
                            const char *cause)
{
    struct attempt *attempt = owner;
    attempt->inner = NULL;
    (reason == REASON_REFUSED_STREAM ? retry_or_fail : fail)(attempt, reason, cause);
}

static void open_inner_tunnel(struct attempt *attempt)
{
    static const struct tunnel_handler handler = {.on_room = on_inner_room,
                                                  .on_closed = on_inner_closed};
    struct site *site = attempt->site;
    const struct credential *credential = NULL;
    struct error error;
    if (site_get_credential(site, &credential, &error) != CERT_AVAILABLE) {
        fail(attempt, REASON_NO_CERTIFICATE, error.text);
        return;
    }
    attempt->inner = tunnel_connect_through(attempt->stream, &attempt->next_hop,
                                            tls_client_new(credential, &attempt->route->inner_peer),
                                            &site->tunnels);
    attempt->stream = NULL;
    credential_unref(credential);
    if (attempt->inner)
        tunnel_set_owner(attempt->inner, &handler, attempt);
    else
        fail(attempt, REASON_OVERLOADED, "out of memory");
}

static void on_response(void *owner, unsigned status, const char *baggage)
{
    struct attempt *attempt = owner;
    struct error cause;
    if (status / 100 != 2) { /* any 2xx opens the tunnel: RFC 9110, 9.3.6 */
        error_set(&cause, "http status: %u%s", status,
                  status == 401   ? " Unauthorized (the peer's policy denies this connection)"
                  : status == 503 ? " Service Unavailable"
                  : status == 400 ? " Bad Request"
                                  : "");
        fail(attempt, status == 401 || status == 403 ? REASON_DENIED : REASON_BAD_STATUS,
             cause.text);
    } else if (attempt->route->protocol == ROUTE_DOUBLE_HBONE && !attempt->in_inner) {
        open_inner_tunnel(attempt);
    } else {
        relay_set_stream(&attempt->flow->relay, attempt->stream);
        attempt->stream = NULL;
        attempt->handler->on_connected(attempt, attempt->in_inner ? baggage : NULL);
    }
}

static void proceed(struct attempt *attempt, struct tunnel *tunnel)
{
    attempt->handler->on_proceeding(attempt);
    send_connect(attempt, tunnel);
}

static void reuse(struct attempt *attempt, struct tunnel *tunnel)
{
    pool_note_reuse(tunnel);
    proceed(attempt, tunnel);
}

static void on_pool_answer(struct pool_request *request, struct tunnel *tunnel, enum reason reason,
                           const char *cause)
{
    struct attempt *attempt = CONTAINER_OF(request, struct attempt, request);
    if (tunnel)
        proceed(attempt, tunnel);
    else if (reason == REASON_NONE)
        find_tunnel(attempt);
    else
        fail(attempt, reason, cause);
}

static void on_certificate_change(struct waiter *waiter)
{
    find_tunnel(CONTAINER_OF(waiter, struct attempt, certificate_wait));
}

static void find_tunnel(struct attempt *attempt)
{
    const struct flow *flow = attempt->flow;
    struct site *site = attempt->site;
    const struct expected_peer *expected = &attempt->route->peer;
    struct pool_key key = {site->workload->labels.identity, expected->identity, attempt->next_hop};
    bool wants_spare = false;
    struct tunnel *tunnel = pool_find(&site->pool, &key, expected, &wants_spare);
    if (tunnel && !wants_spare) {
        reuse(attempt, tunnel);
        return;
    }
    const struct credential *credential = NULL;
    struct error error;
    enum reason reason = REASON_NO_CERTIFICATE;
    enum cert_state state = site_get_credential(site, &credential, &error);
    attempt->request.done = on_pool_answer;
    attempt->certificate_wait.retry = on_certificate_change;
    if (state == CERT_AVAILABLE) {
        reason = pool_wait(&site->pool, &key, expected, credential, &attempt->request, &error);
        credential_unref(credential);
    } else if (state == CERT_PENDING && !tunnel &&
               waiter_wait(&attempt->certificate_wait,
                           flow->facts.start_ms + SITE_CERTIFICATE_PATIENCE_MS)) {
        reason = REASON_NONE;
    }
    if (reason != REASON_NONE && tunnel)
        reuse(attempt, tunnel);
    else if (reason != REASON_NONE)
        fail(attempt, reason, error.text);
}

static void on_dialed(struct dial *dial, int fd, const char *cause)
{
    struct attempt *attempt = CONTAINER_OF(dial, struct attempt, dial);
    if (fd < 0) {
        fail(attempt, dial->failure == EMFILE ? REASON_OVERLOADED : REASON_CONNECT_FAILED, cause);
        return;
    }
    if (!relay_set_remote(&attempt->flow->relay, fd)) {
        fail(attempt, REASON_OVERLOADED, "out of memory");
        return;
    }
    attempt->handler->on_proceeding(attempt);
    attempt->handler->on_connected(attempt, NULL);
}

/* With no tunnel, our socket stands for the application's on the network. */
static int dial_as_application(const struct attempt *attempt)
{
    const struct flow *flow = attempt->flow;
    const struct ip *source = &flow->facts.source.ip;
    struct socket_traits traits;
    /* A container inside the pod has an address that we cannot take. */
    bool is_local =
        far_socket_traits(&attempt->site->pod->place, flow->relay.local.watcher.fd, &traits);
    /* The kernel fits the address and the SYN to the route, and another target may take another. A
     * SOCKS5 client's are for loopback. */
    bool same_route =
        ip_equal(&attempt->next_hop.ip, &flow->facts.original.ip) && !ip_is_loopback(source);
    if (same_route)
        socket_traits_read_syn(flow->relay.local.watcher.fd, &traits);
    return socket_dial_like(&attempt->site->pod->place, same_route && is_local ? source : NULL,
                            &traits, &attempt->next_hop, SOCKET_APPLICATION);
}

static void prepare(struct attempt *attempt)
{
    attempt->dial.done = on_dialed;
    if (attempt->route->protocol == ROUTE_TCP)
        dial_start(&attempt->dial, dial_as_application(attempt), &attempt->next_hop);
    else
        find_tunnel(attempt);
}

static void on_resolved(void *context, const struct ip *ips, size_t count, const char *failure)
{
    struct attempt *attempt = context;
    attempt->lookup = NULL;
    if (count == 0) {
        struct error cause;
        error_set(&cause, "resolving %s: %s", attempt->route->resolve, failure);
        fail(attempt, REASON_NO_ROUTE, cause.text);
        return;
    }
    attempt->handler->on_resolved(attempt, ips, MIN(count, RESOLVER_MOST_ADDRESSES));
}

void attempt_start(struct attempt *attempt)
{
    attempt->next_hop = attempt->route->next_hop;
    attempt->authority = attempt->route->authority;
    if (!attempt->route->resolve) {
        prepare(attempt);
        return;
    }
    dns_metrics_on_demand(attempt->flow->facts.source_workload, attempt->route->workload,
                          attempt->route->resolve);
    if (!(attempt->lookup = resolver_lookup(attempt->route->resolve, on_resolved, attempt)))
        fail(attempt, REASON_OVERLOADED, "out of memory");
}

void attempt_cancel(struct attempt *attempt)
{
    if (attempt->lookup)
        resolver_cancel(attempt->lookup);
    if (attempt->inner) {
        tunnel_set_owner(attempt->inner, NULL, NULL);
        tunnel_fail(attempt->inner, REASON_STOPPED, "its flow has ended");
    }
    waiter_cancel(&attempt->certificate_wait);
    pool_cancel(&attempt->request);
    dial_cancel(&attempt->dial);
    stream_close(attempt->stream, REASON_RESET);
    name_unref(attempt->peer_identity);
    ev_timer_stop(worker_loop(), &attempt->deadline);
    attempt->lookup = NULL;
    attempt->inner = NULL;
    attempt->stream = NULL;
    attempt->peer_identity = NULL;
    attempt->in_inner = false;
}
