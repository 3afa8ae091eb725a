#include "mesh/route/balance.h"

#include "base/dice.h"
#include "mesh/endpoints.h"

enum {
    SHORT_RUN = 8, /* no longer than this, a scan is as quick as guessing */
    MOST_GUESSES = 64,
};

struct draw {
    const struct balance_query *query;
    struct balancing order;
    bool every_endpoint_has_port;
    bool keeps_family;
    size_t least_score; /* 0 when the run itself ensures nearness */
    const struct workload **picks;
    size_t count;
    size_t most;
};

uint16_t balance_target_port(const struct balance_query *query, const struct workload *endpoint)
{
    bool tunnelled = query->is_gateway && endpoint->traits->application_port != 0;
    if (!tunnelled && !port_map_find(&query->service->ports, query->port))
        return 0;
    uint16_t port = workload_target_port(endpoint, query->service, query->port);
    return port == 0 && tunnelled ? query->port : port;
}

static bool network_is_first(const struct balancing *order)
{
    return order->scope_count > 0 && order->scopes[0] == SCOPE_NETWORK;
}

/* The number of leading scopes shared. When the network comes first, sharing it outweighs all else,
 * and the rest still rank the endpoints of other networks. */
static size_t score(const struct draw *draw, const struct workload *endpoint)
{
    const struct balancing *order = &draw->order;
    const struct workload *client = draw->query->client;
    size_t total = 0;
    size_t i = 0;
    if (network_is_first(order)) {
        total = endpoint->network == client->network ? order->scope_count : 0;
        i++;
    }
    for (; i < order->scope_count; i++, total++)
        if (workload_scope(endpoint, order->scopes[i]) != workload_scope(client, order->scopes[i]))
            break;
    return total;
}

/* The application's family, unless the service rules that out. */
static bool wants_v4(const struct balance_query *query)
{
    return service_allows_family(query->service, query->v4) == query->v4;
}

/* A hostname's addresses are not known yet, and another network's are never dialled. */
static bool lacks_family(const struct balance_query *query, const struct workload *endpoint)
{
    return endpoint->ip_count > 0 && endpoint->network == query->client->network &&
           !workload_first_ip(endpoint, wants_v4(query));
}

static bool is_cut_off(const struct balance_query *query, const struct workload *endpoint)
{
    return endpoint->network != query->client->network && !endpoint->traits->network_gateway;
}

/* NULL if it can. */
static const char *why_it_cannot_serve(const struct draw *draw, const struct workload *endpoint)
{
    if (endpoint->capacity == 0)
        return "its capacity is 0";
    if (endpoint->unhealthy && !draw->order.allow_unhealthy)
        return "it is unhealthy";
    if (endpoint->ip_count == 0 && !*endpoint->traits->hostname &&
        !(endpoint->traits->network_gateway && endpoint->network != draw->query->client->network))
        return "it has no address";
    if (!draw->every_endpoint_has_port && balance_target_port(draw->query, endpoint) == 0)
        return "it has no target for the port";
    if (draw->keeps_family && lacks_family(draw->query, endpoint))
        return wants_v4(draw->query) ? "it has no IPv4 address" : "it has no IPv6 address";
    /* Or it would keep out the endpoints of the other family, which can be reached. */
    if (draw->keeps_family && !draw->query->is_gateway && is_cut_off(draw->query, endpoint))
        return "it is on another network, which has no gateway";
    return NULL;
}

static bool can_serve(const struct draw *draw, const struct workload *endpoint)
{
    return !why_it_cannot_serve(draw, endpoint);
}

static bool can_pick(const struct draw *draw, const struct workload *endpoint)
{
    for (size_t i = 0; i < draw->count; i++)
        if (draw->picks[i] == endpoint)
            return false;
    return can_serve(draw, endpoint) &&
           (draw->least_score == 0 || score(draw, endpoint) >= draw->least_score);
}

/* Rejection sampling: as fair as a scan, at a cost that does not grow with the run. */
static const struct workload *pick_by_guessing(const struct draw *draw, struct endpoint_run run)
{
    uint64_t *dice = draw->query->dice;
    uint32_t most_capacity = MAX(draw->query->service->endpoints->most_capacity, 1);
    for (int guess = 0; guess < MOST_GUESSES; guess++) {
        const struct workload *endpoint = run.workloads[dice_next(dice) % run.count];
        if (dice_next(dice) % most_capacity < endpoint->capacity && can_pick(draw, endpoint))
            return endpoint;
    }
    return NULL;
}

static const struct workload *pick_by_scanning(const struct draw *draw, struct endpoint_run run)
{
    const struct workload *pick = NULL;
    uint64_t total = 0;
    for (size_t i = 0; i < run.count; i++) {
        const struct workload *endpoint = run.workloads[i];
        if (!can_pick(draw, endpoint))
            continue;
        total += endpoint->capacity;
        if (dice_next(draw->query->dice) % total < endpoint->capacity)
            pick = endpoint;
    }
    return pick;
}

static size_t draw_from(struct draw *draw, struct endpoint_run run)
{
    while (draw->count < MIN(draw->most, run.count)) {
        const struct workload *pick = run.count > SHORT_RUN ? pick_by_guessing(draw, run) : NULL;
        if (!pick && !(pick = pick_by_scanning(draw, run)))
            break;
        draw->picks[draw->count++] = pick;
    }
    return draw->count;
}

/* For when the nearest are no single run: scores every endpoint. */
static size_t draw_by_score(struct draw *draw, const struct endpoints *endpoints)
{
    if (draw->order.mode == BALANCE_STRICT)
        draw->least_score = score(draw, draw->query->client);
    for (size_t i = 0; i < endpoints->count; i++) {
        const struct workload *endpoint = endpoints->workloads[i];
        size_t points = score(draw, endpoint);
        if (points > draw->least_score && can_serve(draw, endpoint))
            draw->least_score = points;
    }
    return draw_from(draw, (struct endpoint_run){endpoints->workloads, endpoints->count});
}

/* Endpoints are sorted by locality, so those that share `depth` scopes with the client are one run.
 */
static size_t draw_nearest(struct draw draw)
{
    const struct balance_query *query = draw.query;
    const struct endpoints *endpoints = query->service->endpoints;
    if (!endpoints_are_in_order(endpoints, &draw.order))
        return draw_by_score(&draw, endpoints);
    for (size_t depth = draw.order.scope_count;; depth--) {
        if (depth == 0 && network_is_first(&draw.order))
            return draw_by_score(&draw, endpoints);
        if (draw_from(&draw, endpoints_near(endpoints, query->client, depth)) > 0 || depth == 0 ||
            draw.order.mode == BALANCE_STRICT)
            return draw.count;
    }
}

size_t balance_pick(const struct balance_query *query, const struct workload **out, size_t most)
{
    const struct port_mapping *mapping = port_map_find(&query->service->ports, query->port);
    if (!mapping && !query->is_gateway)
        return 0;
    struct draw draw = {
        .query = query,
        .order = endpoints_order_for(query->service),
        .every_endpoint_has_port = mapping && mapping->target_port != 0,
        .keeps_family = true,
        .picks = out,
        .most = most,
    };
    size_t count = draw_nearest(draw);
    if (count > 0)
        return count;
    /* Only if no endpoint at all has that family: policies judge the source address. */
    draw.keeps_family = false;
    return draw_nearest(draw);
}

const char *balance_why_dropped(const struct balance_query *query, const struct workload *endpoint,
                                const struct workload *drawn)
{
    struct draw draw = {.query = query,
                        .order = endpoints_order_for(query->service),
                        .keeps_family =
                            drawn && !lacks_family(query, drawn) && !is_cut_off(query, drawn)};
    const char *why = why_it_cannot_serve(&draw, endpoint);
    if (why || (drawn && score(&draw, endpoint) >= score(&draw, drawn)))
        return why;
    return draw.order.mode == BALANCE_STRICT ? "it is outside the service's strict locality"
                                             : "others are nearer to the source";
}
