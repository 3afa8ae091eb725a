#include "handover/parcel.h"

#include "base/name.h"
#include "proxy/inbound/inbound_tunnel.h"
#include "proxy/recheck.h"
#include "proxy/trust_review.h"

enum {
    PLAIN_FLOWS_PER_PARCEL = 100,
    MOST_INLINE_BYTES = 1024 * 1024, /* of the flows of a parcel; more travel as cargo */
};

static struct parcel *parcel_new(struct site *site, size_t most_tunnels, size_t most_flows)
{
    struct arena arena = {0};
    struct parcel *parcel = arena_allocate(&arena, 1, sizeof *parcel);
    struct parcel lists = {
        .site = site,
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
    site->parcels++;
    return parcel;
}

static void parcel_free(struct parcel *parcel)
{
    assert(parcel->site->parcels > 0);
    parcel->site->parcels--;
    descriptors_forget(&parcel->descriptors);
    cargo_forget(&parcel->cargo);
    name_unref(parcel->key.source_identity);
    name_unref(parcel->key.destination_identity);
    arena_free(&parcel->arena);
}

void parcel_discard(void *argument)
{
    struct parcel *parcel = argument;
    /* Tunnels first, so that closing a flow sends nothing. Closing a socket does nothing to it
     * while another process has it too, and resets it otherwise. */
    for (size_t i = 0; i < parcel->tunnel_count; i++)
        tunnel_forget(parcel->tunnels[i]);
    for (size_t i = 0; i < parcel->flow_count; i++)
        flow_forget(parcel->flows[i]);
    parcel_free(parcel);
}

static size_t held_bytes(const struct parcel *parcel)
{
    size_t bytes = 0;
    for (size_t i = 0; i < parcel->flow_count; i++)
        bytes += parcel->flows[i]->relay.charged;
    return bytes;
}

static SavedParcel *save(struct parcel *parcel, struct arena *arena, bool takes_cargo)
{
    struct cargo *cargo =
        takes_cargo && held_bytes(parcel) > MOST_INLINE_BYTES ? &parcel->cargo : NULL;
    struct descriptors *descriptors = &parcel->descriptors;
    SavedParcel *saved = arena_message(arena, &saved_parcel__descriptor);
    SavedTunnel **tunnels = arena_allocate(arena, parcel->tunnel_count, sizeof(SavedTunnel *));
    SavedFlow **flows = arena_allocate(arena, parcel->flow_count, sizeof(SavedFlow *));
    if (arena->failed)
        return NULL;
    saved->pod_uid = (char *)parcel->site->pod->uid;
    saved->from_home = parcel->site->pod->home == worker_self();
    saved->tunnels = tunnels;
    saved->flows = flows;
    for (size_t i = 0; i < parcel->tunnel_count; i++)
        if (!(tunnels[saved->n_tunnels++] = tunnel_save(parcel->tunnels[i], arena, descriptors)))
            return NULL;
    for (size_t i = 0; i < parcel->flow_count; i++)
        if (!(flows[saved->n_flows++] = flow_save(parcel->flows[i], parcel->tunnel_numbers[i],
                                                  arena, descriptors, cargo)))
            return NULL;
    const struct pool_key *key = parcel->tunnel_count ? pool_key_of(parcel->tunnels[0]) : NULL;
    if (key) {
        saved->source_identity = (char *)key->source_identity;
        saved->destination_identity = (char *)key->destination_identity;
    }
    return saved;
}

static void hold(struct parcel *parcel)
{
    for (size_t i = 0; i < parcel->tunnel_count; i++)
        tunnel_hold(parcel->tunnels[i]);
    for (size_t i = 0; i < parcel->flow_count; i++)
        flow_hold(parcel->flows[i]);
}

/* Saves the parcel's contents and holds them, all in one turn, so that nothing changes between. */
static enum parcel_progress pack(struct parcel *parcel, const struct parcel_choice *choice,
                                 struct parcel **out)
{
    if (parcel->tunnel_count > 0)
        *tunnel_mark(parcel->tunnels[0]) = choice->mark;
    for (size_t i = 0; i < parcel->flow_count; i++)
        parcel->flows[i]->mark = choice->mark;
    struct arena draft = {0};
    const SavedParcel *saved = save(parcel, &draft, choice->takes_cargo);
    if (saved)
        parcel->packed = arena_pack(&parcel->arena, &saved->base);
    arena_free(&draft);
    if (parcel->packed.len == 0) {
        parcel_free(parcel);
        return PARCELS_MOVING;
    }
    hold(parcel);
    *out = parcel;
    return PARCELS_MOVING;
}

/* An answered stream belongs to an inner tunnel or to a flow's relay. */
struct flow *parcel_flow_in(const struct stream *stream)
{
    const struct tunnel *inner = stream_inner_tunnel(stream);
    const struct stream *carried = inner ? h2_next_stream(tunnel_h2(inner), NULL) : stream;
    return carried ? CONTAINER_OF(stream_owner(carried, NULL), struct flow, relay) : NULL;
}

struct parcel *parcel_of_tunnel(struct site *site, struct tunnel *outer)
{
    size_t stream_count = h2_view(tunnel_h2(outer)).stream_count;
    struct parcel *parcel = parcel_new(site, 1 + stream_count, stream_count);
    if (!parcel)
        return NULL;
    parcel->tunnels[parcel->tunnel_count++] = outer;
    for (const struct stream *stream = NULL; (stream = h2_next_stream(tunnel_h2(outer), stream));) {
        struct tunnel *inner = stream_inner_tunnel(stream);
        struct flow *flow = parcel_flow_in(stream);
        if (inner)
            parcel->tunnels[parcel->tunnel_count++] = inner;
        if (!flow)
            continue;
        parcel->tunnel_numbers[parcel->flow_count] = inner ? (uint32_t)parcel->tunnel_count : 1;
        parcel->flows[parcel->flow_count++] = flow;
    }
    return parcel;
}

struct parcel *parcel_of_flow(struct site *site, struct flow *flow)
{
    struct parcel *parcel = parcel_new(site, 0, 1);
    if (parcel)
        parcel->flows[parcel->flow_count++] = flow;
    return parcel;
}

static enum parcel_progress pack_tunnel(struct site *site, const struct parcel_choice *choice,
                                        struct parcel **out)
{
    enum parcel_progress progress = PARCELS_DONE;
    for (struct tunnel *tunnel = NULL; (tunnel = tunnel_next(tunnel, &site->tunnels));) {
        if (tunnel_view(tunnel).is_inner || *tunnel_mark(tunnel) == choice->mark)
            continue;
        if (choice->impatient && tunnel_mobility(tunnel) == MOBILITY_LATER)
            tunnel_clear_for_saving(tunnel);
        enum mobility mobility = tunnel_mobility(tunnel);
        struct parcel *parcel = mobility == MOBILITY_READY ? parcel_of_tunnel(site, tunnel) : NULL;
        if (parcel)
            return pack(parcel, choice, out);
        if (mobility != MOBILITY_NEVER)
            progress = PARCELS_WAITING;
    }
    return progress;
}

static enum parcel_progress pack_plain_flows(struct site *site, const struct parcel_choice *choice,
                                             struct parcel **out)
{
    struct parcel *parcel = parcel_new(site, 0, PLAIN_FLOWS_PER_PARCEL);
    if (!parcel)
        return PARCELS_WAITING;
    enum parcel_progress progress = PARCELS_DONE;
    for (struct flow *flow = LIST_FIRST(&site->flows.members);
         flow && parcel->flow_count < PLAIN_FLOWS_PER_PARCEL; flow = LIST_NEXT(flow, listed)) {
        const struct stream *stream = flow->relay.stream;
        if (flow->state != FLOW_ESTABLISHED)
            progress = PARCELS_WAITING;
        else if (relay_is_aborting(&flow->relay))
            continue; /* it ends here: not every successor would know to reset it */
        else if (flow->mark != choice->mark && !(stream && stream_is_open(stream)))
            parcel->flows[parcel->flow_count++] = flow;
    }
    if (parcel->flow_count > 0)
        return pack(parcel, choice, out);
    parcel_free(parcel);
    return progress;
}

enum parcel_progress parcel_pack_next(const struct parcel_choice *choice, struct parcel **out)
{
    enum parcel_progress progress = PARCELS_DONE;
    for (struct site *site = NULL; progress < PARCELS_MOVING && (site = site_next(site));) {
        if (atomic_load(&site->pod->removed) ||
            (!site->pod->has_namespace && !choice->own_namespace))
            continue;
        enum parcel_progress tunnels = pack_tunnel(site, choice, out);
        bool tries_flows = tunnels < PARCELS_MOVING && !LIST_EMPTY(&site->flows.members);
        enum parcel_progress flows =
            tries_flows ? pack_plain_flows(site, choice, out) : PARCELS_DONE;
        progress = MAX(progress, MAX(tunnels, flows));
    }
    return progress;
}

void parcels_stay(UNUSED void *unused)
{
    for (struct site *site = NULL; (site = site_next(site));)
        for (struct tunnel *tunnel = NULL; (tunnel = tunnel_next(tunnel, &site->tunnels));)
            tunnel_stay(tunnel);
}

static bool streams_have_owners(const struct parcel *parcel)
{
    for (size_t i = 0; i < parcel->tunnel_count; i++)
        for (struct stream *stream = NULL;
             (stream = h2_next_stream(tunnel_h2(parcel->tunnels[i]), stream));)
            if (!stream_owner(stream, NULL))
                return false;
    return true;
}

static bool restore(struct parcel *parcel, const SavedParcel *saved,
                    struct descriptors *descriptors, struct cargo *cargo, struct error *error)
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
                saved->flows[i], number ? parcel->tunnels[number - 1] : NULL, descriptors, cargo);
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

struct parcel *parcel_open(const SavedParcel *saved, struct pod *pod,
                           struct descriptors *descriptors, struct cargo *cargo,
                           struct error *error)
{
    /* After the commit it would be too late to find that the flows have no site. */
    struct site *site = site_get(pod);
    struct parcel *parcel = site ? parcel_new(site, saved->n_tunnels, saved->n_flows) : NULL;
    if (!parcel) {
        error_set(error, "out of memory");
        return NULL;
    }
    parcel->is_inherited = true;
    if (restore(parcel, saved, descriptors, cargo, error))
        return parcel;
    parcel_discard(parcel);
    return NULL;
}

static void adopt_socket(struct share *share, int fd)
{
    share_adopt(share, fd);
    if (fd >= 0)
        socket_renew_keepalive(fd);
}

/* Gives what came from another process our settings. */
static void adopt(struct parcel *parcel)
{
    struct site *site = parcel->site;
    struct share *share = site->pod->place.share;
    for (size_t i = 0; i < parcel->flow_count; i++)
        RELAY_FOREACH_LEG (leg, &parcel->flows[i]->relay)
            adopt_socket(share, leg->watcher.fd);
    for (size_t i = 0; i < parcel->tunnel_count; i++) {
        h2_announce_successor(tunnel_h2(parcel->tunnels[i]));
        tunnel_log(parcel->tunnels[i], "tunnel inherited");
    }
    if (parcel->tunnel_count > 0)
        adopt_socket(share, tunnel_view(parcel->tunnels[0]).fd);
}

static void give_owner(struct parcel *parcel)
{
    struct tunnel *outer = parcel->tunnels[0];
    struct tunnel_view view = tunnel_view(outer);
    parcel->key.next_hop = view.peer;
    if (view.is_server)
        inbound_tunnel_serve(parcel->site, outer);
    else if (!parcel->key.source_identity || !pool_adopt(&parcel->site->pool, &parcel->key, outer))
        h2_retire(tunnel_h2(outer));
}

void parcel_resume(void *argument)
{
    struct parcel *parcel = argument;
    struct site *site = parcel->site;
    for (size_t i = 0; i < parcel->tunnel_count; i++)
        tunnel_resume(parcel->tunnels[i], &site->tunnels);
    for (size_t i = 0; i < parcel->flow_count; i++)
        flow_resume(parcel->flows[i], &site->flows);
    if (parcel->is_inherited)
        adopt(parcel);
    if ((parcel->is_inherited || parcel->has_left_worker) && parcel->tunnel_count > 0)
        give_owner(parcel);

    /* Held, they heard of no change. The budget, the policies, the roots and the lists here decide
     * before any byte passes. */
    struct error ignored;
    site_find_workload(site, mesh_lock(), &ignored);
    mesh_unlock();
    for (size_t i = 0; i < parcel->tunnel_count; i++) {
        tunnel_follow_budget(parcel->tunnels[i]);
        tunnel_check_revocation(parcel->tunnels[i]);
        trust_review_tunnel(site, parcel->tunnels[i]);
    }
    for (size_t i = 0; i < parcel->flow_count; i++)
        recheck_flow(site, parcel->flows[i]);
    parcel_free(parcel);
}

void parcel_leave_worker(struct parcel *parcel)
{
    const struct pool_key *key = parcel->tunnel_count ? pool_key_of(parcel->tunnels[0]) : NULL;
    if (key)
        parcel->key = (struct pool_key){name_ref(key->source_identity),
                                        name_ref(key->destination_identity), key->next_hop};
    hold(parcel);
    for (size_t i = 0; i < parcel->tunnel_count; i++)
        tunnel_leave_worker(parcel->tunnels[i]);
    for (size_t i = 0; i < parcel->flow_count; i++)
        flow_leave_worker(parcel->flows[i]);
    /* Only the control thread removes a pod, so the site outlasts the move. */
    parcel->site->parcels--;
    parcel->has_left_worker = true;
}

bool parcel_join_worker(struct parcel *parcel)
{
    struct site *site = site_get(parcel->site->pod);
    if (!site)
        return false;
    parcel->site = site;
    site->parcels++;
    for (size_t i = 0; i < parcel->flow_count; i++)
        flow_join_worker(parcel->flows[i]);
    parcel_resume(parcel);
    return true;
}
