#include "proxy/parcel.h"

#include "base/name.h"
#include "proxy/inbound.h"
#include "proxy/inbound_tunnel.h"
#include "proxy/trust_review.h"

#include <stdlib.h>

enum {
    PLAIN_FLOWS_PER_PARCEL = 100
};

struct parcel {
    struct tunnel **tunnels; /* the outer one first */
    struct flow **flows;
    uint32_t *tunnel_numbers; /* of each flow, while sending */
    size_t tunnel_count;
    size_t flow_count;
    struct pool_key key;
    struct arena arena;
};

static struct parcel *parcel_new(size_t most_tunnels, size_t most_flows)
{
    struct arena arena = {0};
    struct parcel *parcel = arena_allocate(&arena, 1, sizeof *parcel);
    struct parcel lists = {
        .tunnels = arena_allocate(&arena, most_tunnels, sizeof(struct tunnel *)),
        .flows = arena_allocate(&arena, most_flows, sizeof(struct flow *)),
        .tunnel_numbers = arena_allocate(&arena, most_flows, sizeof(uint32_t)),
    };
    if (arena.failed) {
        arena_free(&arena);
        return NULL;
    }
    *parcel = lists;
    parcel->arena = arena;
    return parcel;
}

static void parcel_free(struct parcel *parcel)
{
    struct arena arena = parcel->arena; /* which holds the parcel itself */
    name_unref(parcel->key.source_identity);
    name_unref(parcel->key.destination_identity);
    arena_free(&arena);
}

void parcel_discard(struct parcel *parcel)
{
    /* Tunnels first, so that closing a flow sends nothing. Closing a socket does nothing to it
     * while another process has it too, and resets it otherwise. */
    for (size_t i = 0; i < parcel->tunnel_count; i++)
        tunnel_forget(parcel->tunnels[i]);
    for (size_t i = 0; i < parcel->flow_count; i++) {
        relay_unregister(&parcel->flows[i]->relay);
        flow_forget(parcel->flows[i], REASON_STOPPED);
    }
    parcel_free(parcel);
}

static SavedParcel *save(struct parcel *parcel, const struct site *site,
                         struct descriptors *descriptors)
{
    struct arena *arena = &parcel->arena;
    SavedParcel *saved = arena_message(arena, &saved_parcel__descriptor);
    SavedTunnel **tunnels = arena_allocate(arena, parcel->tunnel_count, sizeof(SavedTunnel *));
    SavedFlow **flows = arena_allocate(arena, parcel->flow_count, sizeof(SavedFlow *));
    if (arena->failed)
        return NULL;
    saved->pod_uid = (char *)site->pod->uid;
    saved->from_home = site->pod->home == worker_self();
    saved->tunnels = tunnels;
    saved->flows = flows;
    for (size_t i = 0; i < parcel->tunnel_count; i++)
        if (!(tunnels[saved->n_tunnels++] = tunnel_save(parcel->tunnels[i], arena, descriptors)))
            return NULL;
    for (size_t i = 0; i < parcel->flow_count; i++)
        if (!(flows[saved->n_flows++] =
                  flow_save(parcel->flows[i], parcel->tunnel_numbers[i], arena, descriptors)))
            return NULL;
    const struct pool_key *key = parcel->tunnel_count ? pool_key_of(parcel->tunnels[0]) : NULL;
    if (key) {
        saved->source_identity = (char *)key->source_identity;
        saved->destination_identity = (char *)key->destination_identity;
    }
    return saved;
}

static enum parcel_progress dispatch(struct parcel *parcel, const struct site *site,
                                     const struct courier *courier)
{
    struct descriptors descriptors = {0};
    const SavedParcel *saved = save(parcel, site, &descriptors);
    enum delivery delivery =
        saved ? courier->deliver(courier, saved, &descriptors) : DELIVERY_REFUSED;
    descriptors_forget(&descriptors);
    if (delivery == DELIVERY_COMMITTED) {
        parcel_discard(parcel);
        return PARCELS_MOVING;
    }
    if (parcel->tunnel_count > 0)
        *tunnel_mark(parcel->tunnels[0]) = courier->number;
    for (size_t i = 0; i < parcel->flow_count; i++)
        parcel->flows[i]->refused_by = courier->number;
    parcel_free(parcel);
    return delivery == DELIVERY_FAILED ? PARCELS_FAILED : PARCELS_MOVING;
}

/* An answered stream belongs to an inner tunnel or to a flow's relay. */
static void add_flow_of(struct parcel *parcel, const struct stream *stream, size_t tunnel_number)
{
    parcel->tunnel_numbers[parcel->flow_count] = (uint32_t)tunnel_number;
    parcel->flows[parcel->flow_count++] = CONTAINER_OF(stream_owner(stream), struct flow, relay);
}

static enum parcel_progress send_tunnel(struct tunnel *outer, const struct courier *courier)
{
    struct tunnel_view view = tunnel_view(outer);
    struct parcel *parcel = parcel_new(1 + view.stream_count, view.stream_count);
    if (!parcel)
        return PARCELS_WAITING;
    parcel->tunnels[parcel->tunnel_count++] = outer;
    for (const struct stream *stream = NULL; (stream = tunnel_next_stream(outer, stream));) {
        struct tunnel *inner = stream_inner_tunnel(stream);
        const struct stream *carried = inner ? tunnel_next_stream(inner, NULL) : stream;
        if (inner)
            parcel->tunnels[parcel->tunnel_count++] = inner;
        if (carried)
            add_flow_of(parcel, carried, inner ? parcel->tunnel_count : 1);
    }
    return dispatch(parcel, CONTAINER_OF(view.group, struct site, pool), courier);
}

static bool may_move(const struct site *site, const struct courier *courier)
{
    return !atomic_load(&site->pod->removed) &&
           (site->pod->place.namespace_fd >= 0 || courier->own_namespace);
}

static enum parcel_progress send_a_tunnel(const struct courier *courier)
{
    enum parcel_progress progress = PARCELS_DONE;
    for (struct tunnel *tunnel = NULL; (tunnel = tunnel_next(tunnel, NULL));) {
        struct tunnel_view view = tunnel_view(tunnel);
        if (view.is_inner || *tunnel_mark(tunnel) == courier->number ||
            !may_move(CONTAINER_OF(view.group, struct site, pool), courier))
            continue;
        if (courier->impatient && tunnel_mobility(tunnel) == MOBILITY_LATER)
            tunnel_clear_for_saving(tunnel);
        enum mobility mobility = tunnel_mobility(tunnel);
        if (mobility == MOBILITY_READY)
            return send_tunnel(tunnel, courier);
        if (mobility == MOBILITY_LATER)
            progress = PARCELS_WAITING;
    }
    return progress;
}

static enum parcel_progress send_plain_flows(struct site *site, const struct courier *courier)
{
    struct parcel *parcel = parcel_new(0, PLAIN_FLOWS_PER_PARCEL);
    if (!parcel)
        return PARCELS_WAITING;
    enum parcel_progress progress = PARCELS_DONE;
    for (struct flow *flow = LIST_FIRST(&site->flows);
         flow && parcel->flow_count < PLAIN_FLOWS_PER_PARCEL; flow = LIST_NEXT(flow, listed)) {
        const struct stream *stream = flow->relay.stream;
        if (flow->setup)
            progress = PARCELS_WAITING;
        else if (relay_is_aborting(&flow->relay))
            continue; /* it ends here: not every successor would know to reset it */
        else if (flow->refused_by != courier->number && !(stream && stream_tunnel(stream)))
            parcel->flows[parcel->flow_count++] = flow;
    }
    if (parcel->flow_count > 0)
        return dispatch(parcel, site, courier);
    parcel_free(parcel);
    return progress;
}

enum parcel_progress parcel_send_next(const struct courier *courier)
{
    enum parcel_progress progress = send_a_tunnel(courier);
    for (struct site *site = NULL; progress < PARCELS_MOVING && (site = site_next(site));) {
        if (!LIST_EMPTY(&site->flows) && may_move(site, courier)) {
            enum parcel_progress here = send_plain_flows(site, courier);
            progress = MAX(progress, here);
        }
    }
    return progress;
}

static bool streams_have_owners(const struct parcel *parcel)
{
    for (size_t i = 0; i < parcel->tunnel_count; i++)
        for (struct stream *stream = NULL;
             (stream = tunnel_next_stream(parcel->tunnels[i], stream));)
            if (!stream_owner(stream))
                return false;
    return true;
}

static bool restore(struct parcel *parcel, const SavedParcel *saved,
                    struct descriptors *descriptors, struct error *error)
{
    for (size_t i = 0; i < saved->n_tunnels; i++) {
        if (i > 0 && saved->tunnels[i]->n_streams > 1)
            return error_set(error, "a saved inner tunnel has several streams");
        parcel->tunnels[i] = tunnel_restore(saved->tunnels[i], descriptors,
                                            i > 0 ? parcel->tunnels[0] : NULL, error);
        if (!parcel->tunnels[i])
            return false;
        parcel->tunnel_count++;
    }
    for (size_t i = 0; i < saved->n_flows; i++) {
        uint32_t number = saved->flows[i]->tunnel_number;
        if (number <= parcel->tunnel_count)
            parcel->flows[i] = flow_restore(
                saved->flows[i], number ? parcel->tunnels[number - 1] : NULL, descriptors);
        if (!parcel->flows[i])
            return error_set(error, "a saved flow is malformed, or memory ran out");
        parcel->flow_count++;
    }
    parcel->key.source_identity = name_intern(saved->source_identity);
    if (saved->destination_identity[0])
        parcel->key.destination_identity = name_intern(saved->destination_identity);
    if (!parcel->key.source_identity ||
        (saved->destination_identity[0] && !parcel->key.destination_identity))
        return error_set(error, "out of memory");
    return streams_have_owners(parcel) || error_set(error, "a saved stream has no flow");
}

struct parcel *parcel_open(const SavedParcel *saved, struct descriptors *descriptors,
                           struct error *error)
{
    struct parcel *parcel = parcel_new(saved->n_tunnels, saved->n_flows);
    if (!parcel) {
        error_set(error, "out of memory");
    } else if (!restore(parcel, saved, descriptors, error)) {
        parcel_discard(parcel);
        parcel = NULL;
    }
    return parcel;
}

static void adopt_outer_tunnel(struct parcel *parcel, struct site *site)
{
    struct tunnel *tunnel = parcel->tunnels[0];
    struct tunnel_view view = tunnel_view(tunnel);
    parcel->key.next_hop = view.peer;
    if (view.is_server)
        inbound_tunnel_serve(site, tunnel);
    else if (!pool_adopt(&site->pool, &parcel->key, tunnel))
        tunnel_retire(tunnel);
}

void parcel_commit(struct parcel *parcel, struct pod *pod)
{
    struct site *site = site_get(pod);
    if (!site) {
        parcel_discard(parcel);
        return;
    }
    for (size_t i = 0; i < parcel->tunnel_count; i++) {
        tunnel_go_live(parcel->tunnels[i], &site->pool);
        share_adopt(pod->place.share, tunnel_view(parcel->tunnels[i]).fd);
    }
    if (parcel->tunnel_count > 0)
        adopt_outer_tunnel(parcel, site);
    for (size_t i = 0; i < parcel->flow_count; i++)
        flow_go_live(parcel->flows[i], site);

    /* This process's policies, roots and revocation lists decide from here on, before any byte
     * passes. */
    struct error ignored;
    site_find_workload(site, mesh_lock(), &ignored);
    mesh_unlock();
    for (size_t i = 0; i < parcel->tunnel_count; i++) {
        tunnel_check_revocation(parcel->tunnels[i]);
        trust_review_tunnel(parcel->tunnels[i]);
    }
    for (size_t i = 0; i < parcel->flow_count; i++)
        inbound_recheck_flow(parcel->flows[i]);
    parcel_free(parcel);
}
