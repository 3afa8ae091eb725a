#include "proxy/inbound_tunnel.h"

#include "base/log.h"
#include "base/settings.h"
#include "proxy/inbound.h"
#include "proxy/waiter.h"

#include <stdlib.h>
#include <unistd.h>

struct arrival {
    struct waiter waiter;
    struct pod *pod;
    int fd;
    struct address peer;
    int64_t until_ms;
};

void inbound_tunnel_serve(struct site *site, struct tunnel *tunnel)
{
    static const struct tunnel_handler handler = {.on_request = inbound_on_request};
    tunnel_set_owner(tunnel, &handler, site);
}

static enum cert_state find_credential(struct site *site, const struct credential **out,
                                       struct error *error)
{
    if (!site) {
        error_set(error, "the pod was removed");
        return CERT_UNAVAILABLE;
    }
    bool known = site_find_workload(site, mesh_lock(), error) != NULL;
    mesh_unlock();
    return known ? site_get_credential(site, out, error) : CERT_PENDING;
}

static void try_accept(struct waiter *waiter)
{
    static _Thread_local struct log_ration ration;
    struct arrival *arrival = CONTAINER_OF(waiter, struct arrival, waiter);
    struct site *site = site_get(arrival->pod);
    const struct credential *credential = NULL;
    struct error error;
    enum cert_state state = find_credential(site, &credential, &error);
    if (state == CERT_PENDING && waiter_wait(waiter, arrival->until_ms))
        return;
    if (state == CERT_AVAILABLE) {
        struct tunnel *tunnel =
            tunnel_accept(arrival->fd, &arrival->peer, tls_server_new(credential), &site->pool);
        credential_unref(credential);
        if (tunnel)
            inbound_tunnel_serve(site, tunnel);
    } else {
        close(arrival->fd);
        if (log_ration_allows(&ration, LOG_TUNNEL, worker_now_ms()))
            LOG_FIELDS(LOG_WARN, LOG_TUNNEL, "tunnel refused",
                       LOG_BARE("peer", address_text(&arrival->peer).text),
                       LOG_TEXT("cause", error.text));
    }
    pod_unref(arrival->pod);
    free(arrival);
}

void inbound_tunnel_accept(struct site *site, int fd, const struct address *peer)
{
    struct arrival *arrival = malloc(sizeof *arrival);
    if (!arrival) {
        close(fd);
        return;
    }
    *arrival = (struct arrival){.waiter.retry = try_accept,
                                .pod = pod_ref(site->pod),
                                .fd = fd,
                                .peer = *peer,
                                .until_ms = worker_now_ms() + settings.workload_wait_ms};
    try_accept(&arrival->waiter);
}
