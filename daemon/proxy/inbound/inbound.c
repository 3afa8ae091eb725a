#include "proxy/inbound/inbound.h"

#include "base/name.h"
#include "io/dial.h"
#include "proxy/baggage.h"
#include "proxy/inbound/proxy_protocol.h"
#include "proxy/waiter.h"
#include "settings/settings.h"

enum {
    PROXY_HEADER_MOST_BYTES = 4096,
    MOST_REDIALS = 8,
};

struct inbound {
    struct setup setup;
    struct site *site;
    struct waiter waiter;
    struct dial dial;
    struct inbound_route route;
    bool is_foreign; /* the source is on another network, where its address means nothing */
    char *baggage;   /* kept only while waiting */
    char authority[HOSTNAME_SIZE + sizeof ":65535"];
    char forwarded_host[HOSTNAME_SIZE];
};

static unsigned status_for(enum reason reason)
{
    if (reason == REASON_NONE)
        return 200;
    if (reason == REASON_BAD_REQUEST)
        return 400;
    return reason == REASON_DENIED ? 401 : 503;
}

/* A CONNECT is answered in this one place, whatever ended its setup. */
static void release(struct setup *setup, enum reason reason)
{
    struct inbound *inbound = (struct inbound *)setup;
    const struct flow *flow = setup->flow;
    waiter_cancel(&inbound->waiter);
    dial_cancel(&inbound->dial);
    free(inbound->baggage);
    if (flow->relay.stream)
        stream_respond(flow->relay.stream, status_for(reason),
                       settings.response_baggage ? inbound->site->baggage : NULL);
}

/* `error` is set unless the flow is allowed. */
static struct authz_verdict authorize_for(const struct mesh *mesh, struct site *site,
                                          const struct flow *flow, const struct address *target,
                                          struct error *error)
{
    struct authz_query query = {flow->facts.peer_identity, flow->facts.source.ip, *target,
                                flow->facts.application};
    enum log_level level = settings.authz_log_info ? LOG_INFO : LOG_DEBUG;
    struct allow_cache *cache = &site->allowed;
    const struct allowance *known = allow_cache_find(cache, mesh_policy_generation(mesh), &query);
    /* The log says more of a dry run than the cache knows. */
    if (known && !log_enabled(level, LOG_AUTHZ))
        return (struct authz_verdict){.result = AUTHZ_ALLOW,
                                      .policy = known->policy,
                                      .dry_run_denier = known->dry_run_denier};
    /* Not the loop's time, which may be from before the end of the wait that this is told of. */
    int64_t now_ms = clock_monotonic_ms();
    struct authz_verdict verdict = (flow->state >= FLOW_ADMITTED ? authz_recheck : authz_check)(
        mesh, site->workload, &query, now_ms);
    if (verdict.result != AUTHZ_ALLOW)
        authz_describe(mesh, &verdict, error);
    if (verdict.result == AUTHZ_PENDING) {
        LOG_RATIONED(LOG_INFO, LOG_AUTHZ, "waiting for a listed policy",
                     LOG_TEXT("policy", verdict.missing),
                     LOG_BARE("src.addr", address_text(&flow->facts.source).text),
                     LOG_BARE("dst.addr", address_text(target).text));
        return verdict;
    }
    if (verdict.result == AUTHZ_ALLOW && !verdict.missing) /* else only a live flow is */
        allow_cache_add(cache, &query, &verdict);
    const char *dry_run = verdict.dry_run_denier ? "deny" : "allow";
    LOG_FIELDS(
        level, LOG_AUTHZ, verdict.result == AUTHZ_DENY ? "denied" : "allowed",
        LOG_BARE("src.addr", address_text(&flow->facts.source).text),
        LOG_TEXT("src.identity", query.identity), LOG_BARE("dst.addr", address_text(target).text),
        LOG_TEXT("policy", verdict.policy), LOG_TEXT("dry_run_policy", verdict.dry_run_policy),
        LOG_BARE("dry_run", verdict.dry_run_policy || verdict.dry_run_denier ? dry_run : NULL));
    return verdict;
}

/* Behind a NAT, a flow asks for one address and reaches another. A client could do the same on
 * purpose, so the policies judge each that the record has. */
static struct authz_verdict authorize(const struct mesh *mesh, struct site *site, struct flow *flow,
                                      struct error *error)
{
    struct address reached = {flow->facts.actual.ip, flow->target.port};
    struct authz_verdict verdict = authorize_for(mesh, site, flow, &flow->target, error);
    const char *dry_run_denier = verdict.dry_run_denier;
    if (verdict.result == AUTHZ_ALLOW && !address_equal(&reached, &flow->target) &&
        workload_has_ip(site->workload, &reached.ip))
        verdict = authorize_for(mesh, site, flow, &reached, error);
    flow->facts.target_port = flow->target.port;
    flow_note_verdict(flow, verdict.policy,
                      verdict.result == AUTHZ_ALLOW ? dry_run_denier ?: verdict.dry_run_denier
                                                    : NULL);
    return verdict;
}

static bool send_proxy_header(const struct inbound *inbound, int fd)
{
    const struct flow_facts *facts = &inbound->setup.flow->facts;
    uint8_t header[PROXY_HEADER_MOST_BYTES];
    size_t length = proxy_protocol_header(header, sizeof header, &facts->source,
                                          &inbound->route.addressed, facts->peer_identity);
    return length > 0 && socket_send(fd, header, length) == (ssize_t)length;
}

static void on_dialed(struct dial *dial, int fd, const char *cause)
{
    struct inbound *inbound = CONTAINER_OF(dial, struct inbound, dial);
    struct flow *flow = inbound->setup.flow;
    relay_set_socket(&flow->relay.local, fd);
    flow->relay.is_bare = true;
    /* With no tunnel, our socket stands for the application's on the network. */
    struct socket_traits traits;
    if (fd >= 0 && flow->facts.protocol == ROUTE_TCP &&
        far_socket_traits(&inbound->site->pod->place, fd, &traits))
        socket_traits_apply(&traits, &inbound->site->pod->place, flow->relay.remote->watcher.fd,
                            ip_is_v4(&flow->facts.source.ip));
    if (fd < 0)
        flow_close(flow, REASON_CONNECT_FAILED, cause);
    else if (inbound->route.proxy_protocol && !send_proxy_header(inbound, fd))
        flow_close(flow, REASON_CONNECT_FAILED, "the application took no PROXY header");
    else
        flow_establish(flow);
}

/* Whether the dial has the port of a connection that its client has open. Rules that are not ours
 * have no zone to keep the two apart, so conntrack then takes the SYN for that connection's. */
static bool meets_client(struct inbound *inbound, int fd)
{
    struct address listener;
    struct address source;
    return socket_poll(fd, POLLOUT) == 0 && socket_local_address(fd, &source) &&
           socket_local_address(inbound->setup.flow->relay.remote->watcher.fd, &listener) &&
           far_socket_exists(&inbound->site->flows.stalls.sockets, &listener, &source);
}

static void dial_application(struct inbound *inbound)
{
    const struct flow *flow = inbound->setup.flow;
    const struct pod *pod = inbound->site->pod;
    struct address target = {flow->facts.actual.ip, flow->target.port};
    const struct ip *source = &flow->facts.source.ip;
    /* A pod that reaches itself through a service would otherwise dial from its own target. */
    if (!pod->keeps_source || ip_equal(source, &target.ip) || ip_equal(source, &flow->target.ip))
        source = NULL;
    if (inbound->route.proxy_protocol && settings.localhost_app_tunnel) {
        target.ip = ip_loopback(ip_is_v4(&target.ip));
        source = NULL;
    }
    inbound->dial.done = on_dialed;
    bool is_plain = flow->facts.protocol == ROUTE_TCP;
    unsigned flags = SOCKET_APPLICATION | SOCKET_INSIDE_POD | SOCKET_BARE |
                     (is_plain ? SOCKET_BESIDE_CLIENT : 0);
    int fd = socket_dial(&pod->place, source, &target, flags);
    for (int i = 0; is_plain && source && fd >= 0 && i < MOST_REDIALS && meets_client(inbound, fd);
         i++) {
        share_close(fd);
        fd = socket_dial(&pod->place, source, &target, flags);
    }
    dial_start(&inbound->dial, fd, &target);
}

static enum reason find_route(const struct mesh *mesh, struct inbound *inbound, struct error *error)
{
    struct flow *flow = inbound->setup.flow;
    const struct workload *local = site_find_workload(inbound->site, mesh, error);
    if (!local)
        return REASON_NOT_READY;
    if (flow->facts.protocol == ROUTE_TCP) {
        inbound->route.target = flow->facts.original;
        inbound->route.service = route_guess_service(mesh, local, flow->facts.original.port);
        return REASON_NONE;
    }
    struct inbound_query query = {local,
                                  flow->facts.actual.ip,
                                  inbound->authority,
                                  inbound->forwarded_host[0] ? inbound->forwarded_host : NULL,
                                  flow->facts.peer_identity,
                                  !inbound->site->pod->has_namespace};
    return route_inbound(mesh, &query, &inbound->route, error);
}

static void describe(const struct mesh *mesh, const struct inbound *inbound, const char *baggage)
{
    struct flow *flow = inbound->setup.flow;
    struct flow_facts *facts = &flow->facts;
    const struct workload *local = inbound->site->workload;
    flow_enter(flow, FLOW_ROUTED);
    facts->destination_workload = workload_ref(local);
    facts->service = service_ref(inbound->route.service);
    if (!inbound->is_foreign)
        facts->source_workload =
            workload_ref(mesh_find_workload(mesh, local->network, &facts->source.ip));
    if (!facts->source_workload && baggage)
        facts->source_workload = baggage_parse(baggage, facts->peer_identity);
}

static void admit(struct inbound *inbound, const char *baggage)
{
    struct flow *flow = inbound->setup.flow;
    struct error error;
    int64_t until_ms = flow->facts.start_ms + settings.workload_wait_ms;

    const struct mesh *mesh = mesh_lock();
    enum reason reason = find_route(mesh, inbound, &error);
    if (reason == REASON_NONE) {
        flow->target = inbound->route.target;
        struct authz_verdict verdict = authorize(mesh, inbound->site, flow, &error);
        until_ms = verdict.pending_until_ms;
        if (verdict.result != AUTHZ_PENDING)
            describe(mesh, inbound, baggage);
        /* A missing policy gives 503, since another endpoint's proxy may have it. */
        if (verdict.result != AUTHZ_ALLOW)
            reason = verdict.missing ? REASON_NOT_READY : REASON_DENIED;
    }
    mesh_unlock();

    if (reason == REASON_NONE) {
        if (flow_enter(flow, FLOW_ADMITTED))
            dial_application(inbound);
    } else if (reason != REASON_NOT_READY || !waiter_wait(&inbound->waiter, until_ms)) {
        flow_close(flow, reason, error.text);
    } else if (baggage && !inbound->baggage) {
        inbound->baggage = strdup(baggage);
    }
}

static void on_change(struct waiter *waiter)
{
    struct inbound *inbound = CONTAINER_OF(waiter, struct inbound, waiter);
    admit(inbound, inbound->baggage);
}

static struct inbound *begin(struct site *site, struct flow *flow)
{
    struct inbound *inbound = flow_begin_setup(flow, sizeof *inbound, release);
    if (inbound) {
        inbound->site = site;
        inbound->waiter.retry = on_change;
    }
    return inbound;
}

void inbound_accept_plaintext(struct site *site, int fd, const struct address *client)
{
    struct flow *flow = flow_capture(&site->flows, true, fd, client);
    if (!flow)
        return;
    flow->facts.actual = flow->facts.original;
    if (route_port_is_illegal(flow->facts.original.port, settings.socks5_enabled)) {
        flow_close(flow, REASON_NO_ROUTE, "attempted recursive call to ourselves");
        return;
    }
    struct inbound *inbound = begin(site, flow);
    if (inbound)
        admit(inbound, NULL);
}

static void note_authority(struct flow_facts *facts, const char *authority)
{
    char host[HOSTNAME_SIZE];
    uint16_t port = 0;
    if (!address_split(authority, host, sizeof host, &port))
        return;
    facts->authority.port = port;
    if (!ip_parse(host, &facts->authority.ip))
        facts->authority_hostname = name_intern(host);
}

/* NETWORK may be unset where the records have one. */
static bool is_own_network(const struct site *site, const char *network)
{
    return strcasecmp(network, settings.network) == 0 ||
           (site->workload && strcasecmp(network, site->workload->network) == 0);
}

void inbound_on_request(void *owner, struct tunnel *tunnel, struct stream *stream,
                        const struct connect_request *request)
{
    struct site *site = owner;
    struct tunnel_view view = tunnel_view(tunnel);
    struct flow *flow =
        atomic_load(&site->pod->removed) ? NULL : flow_new(&site->flows, true, &view.peer);
    if (!flow) {
        stream_respond(stream, 503, NULL);
        stream_close(stream, REASON_OVERLOADED);
        return;
    }
    relay_set_stream(&flow->relay, stream);
    flow->facts.protocol = ROUTE_HBONE;
    flow->facts.original = flow->facts.actual = view.local;
    flow->facts.peer_identity = name_ref(tls_peer_identity(view.tls));
    note_authority(&flow->facts, request->authority);
    struct inbound *inbound = begin(site, flow);
    if (!inbound)
        return;
    strncat(inbound->authority, request->authority, sizeof inbound->authority - 1);
    if (request->forwarded)
        forwarded_parse_host(request->forwarded, inbound->forwarded_host);
    inbound->is_foreign = request->network && !is_own_network(site, request->network);
    /* A tunnel of the other family hides the address that the application used, so policies judge
     * that one too. Another network's means nothing here. */
    struct address client;
    if (request->forwarded && !inbound->is_foreign &&
        forwarded_parse_client(request->forwarded, &client) &&
        ip_is_v4(&client.ip) != ip_is_v4(&view.peer.ip))
        flow->facts.application = client;
    admit(inbound, settings.response_baggage ? request->baggage : NULL);
}

void inbound_recheck_flow(struct site *site, struct flow *flow)
{
    struct error error;
    if (flow->state < FLOW_ADMITTED || flow->state == FLOW_CLOSED || !site->workload)
        return;
    bool denied = authorize(mesh_lock(), site, flow, &error).result == AUTHZ_DENY;
    mesh_unlock();
    if (denied)
        flow_close(flow, REASON_DENIED, error.text);
}
