#include "proxy/trust_review.h"

#include "identity/revocation.h"
#include "tunnel/peer_review.h"

void trust_review_tunnel(const struct site *site, struct tunnel *tunnel)
{
    /* A removed pod has lost its certificate, and its last writes may still await a handshake. */
    if (atomic_load(&site->pod->removed))
        return;
    const char *key = pod_certificate_key(site->pod, site->workload);
    const struct credential *present = key ? cert_store_peek(key) : NULL;
    if (key && !present && cert_store_is_withdrawn(key))
        tunnel_disown(tunnel);
    else
        tunnel_review(tunnel, present);
    credential_unref(present);
}

void trust_review_changes(void)
{
    static _Thread_local uint64_t seen_lists;
    static _Thread_local uint64_t seen_credentials;
    uint64_t lists = revocation_generation(), credentials = cert_store_generation();
    bool new_lists = seen_lists != lists, new_credentials = seen_credentials != credentials;
    seen_lists = lists;
    seen_credentials = credentials;
    for (struct site *site = NULL; (new_lists || new_credentials) && (site = site_next(site));) {
        for (struct tunnel *tunnel = NULL; (tunnel = tunnel_next(tunnel, &site->tunnels));) {
            if (new_lists)
                tunnel_check_revocation(tunnel);
            if (new_credentials)
                trust_review_tunnel(site, tunnel);
        }
    }
}
