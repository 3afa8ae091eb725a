#include "proxy/trust_review.h"

#include "proxy/site.h"
#include "tunnel/peer_review.h"

void trust_review_tunnel(struct tunnel *tunnel)
{
    const struct site *site = CONTAINER_OF(tunnel_view(tunnel).group, struct site, pool);
    /* A removed pod has lost its certificate, and its last writes may still await a handshake. */
    if (atomic_load(&site->pod->removed))
        return;
    const char *key = site->pod->certificate_key;
    if (!key && site->workload)
        key = site->workload->labels.identity;
    const struct credential *present = key ? cert_store_peek(key) : NULL;
    tunnel_review(tunnel, present);
    credential_unref(present);
}

/* Notes `present` in `seen`. */
static bool has_changed(uint64_t *seen, uint64_t present)
{
    bool changed = *seen != present;
    *seen = present;
    return changed;
}

void trust_review_changes(void)
{
    static _Thread_local uint64_t seen_lists;
    static _Thread_local uint64_t seen_credentials;
    if (has_changed(&seen_lists, cert_store_revocation_generation()))
        for (struct tunnel *tunnel = NULL; (tunnel = tunnel_next(tunnel, NULL));)
            tunnel_check_revocation(tunnel);
    if (has_changed(&seen_credentials, cert_store_generation()))
        for (struct tunnel *tunnel = NULL; (tunnel = tunnel_next(tunnel, NULL));)
            trust_review_tunnel(tunnel);
}
