#include "proxy/trust_review.h"

#include "identity/revocation.h"
#include "tunnel/peer_review.h"

void trust_review_tunnel(const struct site *site, struct tunnel *tunnel)
{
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
    bool new_lists = has_changed(&seen_lists, revocation_generation());
    bool new_credentials = has_changed(&seen_credentials, cert_store_generation());
    for (struct site *site = NULL; (new_lists || new_credentials) && (site = site_next(site));) {
        for (struct tunnel *tunnel = NULL; (tunnel = tunnel_next(tunnel, &site->tunnels));) {
            if (new_lists)
                tunnel_check_revocation(tunnel);
            if (new_credentials)
                trust_review_tunnel(site, tunnel);
        }
    }
}
