#include "proxy/inbound/inbound_tunnel.h"

#include "base/hash_index.h"
#include "proxy/inbound/inbound.h"
#include "proxy/inbound/lobby.h"
#include "proxy/trust_review.h"
#include "proxy/waiter.h"
#include "settings/settings.h"

/* Lasts until the handshake is over. */
struct arrival {
    struct waiter waiter;
    struct pod *pod;
    int fd;
    struct address peer;
    int64_t start_ms;
    struct tunnel *tunnel; /* once there is one, it has `fd`, */
    struct site *site;     /* and keeps this from being freed */
    struct lobby_guest guest;
};

void inbound_tunnel_serve(struct site *site, struct tunnel *tunnel)
{
    static const struct tunnel_handler handler = {.on_request = inbound_on_request};
    tunnel_set_owner(tunnel, &handler, site);
}

static void end_arrival(struct arrival *arrival)
{
    lobby_leave(&arrival->guest);
    pod_unref(arrival->pod);
    free(arrival);
}

static void on_established(void *owner, struct tunnel *tunnel)
{
    struct site *site = ((struct arrival *)owner)->site;
    inbound_tunnel_serve(site, tunnel);
    end_arrival(owner);
    trust_review_tunnel(site, tunnel); /* the handshake went by the credential that it began with */
}

static void on_closed(void *owner, UNUSED struct tunnel *tunnel, UNUSED enum reason reason,
                      UNUSED const char *cause)
{
    end_arrival(owner);
}

static void refuse(struct arrival *arrival, const char *cause)
{
    if (arrival->tunnel) {
        tunnel_set_owner(arrival->tunnel, NULL, NULL);
        tunnel_fail(arrival->tunnel, REASON_OVERLOADED, "%s", cause);
    } else {
        waiter_cancel(&arrival->waiter);
        share_close(arrival->fd);
        LOG_RATIONED(LOG_WARN, LOG_TUNNEL, "tunnel refused",
                     LOG_BARE("peer", address_text(&arrival->peer).text), LOG_TEXT("cause", cause));
    }
    end_arrival(arrival);
}

/* With CERT_PENDING, `patience_ms` is how long what is missing may take. */
static enum cert_state find_credential(struct site *site, const struct credential **out,
                                       int64_t *patience_ms, struct error *error)
{
    if (!site) {
        error_set(error, "the pod was removed");
        return CERT_UNAVAILABLE;
    }
    bool known = site_find_workload(site, mesh_lock(), error) != NULL;
    mesh_unlock();
    *patience_ms = known ? SITE_CERTIFICATE_PATIENCE_MS : settings.workload_wait_ms;
    return known ? site_get_credential(site, out, error) : CERT_PENDING;
}

static void try_accept(struct waiter *waiter)
{
    static const struct tunnel_handler handler = {.on_room = on_established,
                                                  .on_closed = on_closed};
    struct arrival *arrival = CONTAINER_OF(waiter, struct arrival, waiter);
    struct site *site = arrival->site = site_get(arrival->pod);
    const struct credential *credential = NULL;
    struct error error;
    int64_t patience_ms = 0;
    enum cert_state state = find_credential(site, &credential, &patience_ms, &error);
    if (state == CERT_PENDING && waiter_wait(waiter, arrival->start_ms + patience_ms))
        return;
    if (state != CERT_AVAILABLE) {
        refuse(arrival, error.text);
        return;
    }
    arrival->tunnel =
        tunnel_accept(arrival->fd, &arrival->peer, tls_server_new(credential), &site->tunnels);
    credential_unref(credential);
    if (arrival->tunnel)
        tunnel_set_owner(arrival->tunnel, &handler, arrival);
    else
        end_arrival(arrival);
}

static void on_evicted(struct lobby_guest *guest, const char *cause)
{
    refuse(CONTAINER_OF(guest, struct arrival, guest), cause);
}

void inbound_tunnel_accept(struct site *site, int fd, const struct address *peer)
{
    struct address dialled;
    if (settings.transparent_network_policies &&
        socket_original_destination(fd, ip_is_v4(&peer->ip), &dialled))
        socket_shed_transparency(fd, &dialled);
    struct arrival *arrival = malloc(sizeof *arrival);
    if (arrival)
        *arrival = (struct arrival){.waiter.retry = try_accept,
                                    .pod = site->pod,
                                    .fd = fd,
                                    .peer = *peer,
                                    .start_ms = worker_now_ms(),
                                    .guest.on_evicted = on_evicted};
    if (!arrival || !lobby_enter(&arrival->guest, site->pod, &peer->ip)) {
        free(arrival);
        share_close(fd);
        return;
    }
    pod_ref(site->pod);
    try_accept(&arrival->waiter);
}
