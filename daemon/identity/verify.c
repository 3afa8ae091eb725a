#include "identity/verify.h"

#include "base/clock.h"
#include "base/name.h"
#include "identity/known_paths.h"
#include "identity/name_constraints.h"
#include "identity/revocation.h"
#include "identity/trust.h"
#include "mesh/identity.h"

#include <openssl/err.h>
#include <openssl/ssl.h>

/* Puts the certificate that `fault` is about before its predicate. */
static bool refuse(struct verify_failure *failure, const char *owner,
                   const struct verified_peer *peer, const struct path_fault *fault)
{
    failure->reason = fault->alert == SSL_AD_CERTIFICATE_REVOKED ? REASON_REVOKED : REASON_TLS;
    failure->alert = fault->alert;
    if (!peer->identity)
        return error_set(&failure->error, "%s certificate %s", owner, fault->predicate.text);
    if (!fault->culprit)
        return error_set(&failure->error, "%s certificate for %s %s", owner, peer->identity,
                         fault->predicate.text);
    return error_set(&failure->error, "the CA certificate \"%s\" in the chain of %s %s",
                     name_phrase(X509_get_subject_name(fault->culprit)).text, peer->identity,
                     fault->predicate.text);
}

/* What a workload's path must meet beyond being valid. `context` is the leaf's identity. */
static bool accept_workload_path(const STACK_OF(X509) *path, const void *context,
                                 struct path_fault *fault)
{
    if (certificate_may_sign_others(sk_X509_value(path, 0)))
        return path_fault_set(fault, SSL_AD_BAD_CERTIFICATE, NULL,
                              "is a CA's, not a workload's: it may sign certificates or "
                              "revocation lists");
    for (size_t i = 1; i < sk_X509_num(path); i++)
        if (!name_constraints_allow(sk_X509_value(path, i), context))
            return path_fault_set(fault, SSL_AD_BAD_CERTIFICATE, sk_X509_value(path, i),
                                  "has name constraints that forbid this trust domain");
    X509 *revoked = revocation_find(path);
    return !revoked || path_fault_set(fault, SSL_AD_CERTIFICATE_REVOKED, revoked, "is revoked");
}

static bool keep_path(const STACK_OF(X509) *path, struct verified_peer *peer)
{
    peer->chain = sk_CRYPTO_BUFFER_new_null();
    peer->expiry_ms = INT64_MAX;
    bool ok = peer->chain;
    for (size_t i = 0; ok && i < sk_X509_num(path); i++) {
        ok = chain_add(peer->chain, sk_X509_value(path, i));
        peer->expiry_ms = MIN(peer->expiry_ms, certificate_expiry_ms(sk_X509_value(path, i)));
    }
    return ok;
}

/* With several, a policy that denies one of them could be met under another. */
static bool take_identity(const X509 *leaf, struct verified_peer *peer, struct error *predicate)
{
    struct identities identities = {0};
    bool ok = certificate_identities(leaf, &identities, predicate) &&
              (identities.uri_count == 1 ||
               error_set(predicate, "has %zu URIs among its names, and SPIFFE allows one",
                         identities.uri_count));
    if (ok)
        peer->identity = name_ref(identities.names[0]);
    identities_free(&identities);
    return ok;
}

/* A reference to the roots that may vouch for `identity`, or NULL. No bundle ever speaks for our
 * own trust domain. Istio's roots also sign for its aliases, which only a service may list, so they
 * stand in for a missing bundle; a SPIFFE issuer's do so only for `extra_domains`. */
static struct trust *roots_for(const char *identity, const struct credential *own,
                               const char *extra_domains, bool *is_federated)
{
    struct trust_domain domain = trust_domain_of(identity);
    *is_federated = false;
    if (strcmp(domain.text, trust_domain_of(credential_identity(own)).text) == 0)
        return trust_ref(credential_trust(own));
    const struct bundles *issued = credential_bundles(own);
    struct trust *bundle = issued ? bundles_find(issued, domain.text) : NULL;
    bundle = bundle ? trust_ref(bundle) : bundles_ref_shared(domain.text);
    *is_federated = bundle != NULL;
    if (bundle || (issued && !trust_domain_is_listed(domain.text, extra_domains)))
        return bundle;
    return trust_ref(credential_trust(own));
}

/* `query` lacks its anchors and its judge. `*roots` is the caller's, since a fault may point there.
 */
static bool verify_leaf(struct path_query query, const struct credential *own,
                        const char *extra_domains, struct trust **roots, struct verified_peer *peer,
                        struct path_fault *fault)
{
    *fault = (struct path_fault){.alert = SSL_AD_BAD_CERTIFICATE};
    if (!query.leaf)
        return error_set(&fault->predicate, "is malformed");
    if (!take_identity(query.leaf, peer, &fault->predicate))
        return false;
    if (!(*roots = roots_for(peer->identity, own, extra_domains, &peer->is_federated)))
        return path_fault_set(fault, SSL_AD_UNKNOWN_CA, NULL,
                              "is of a trust domain for which we have no bundle");
    query.anchors = (*roots)->anchors;
    query.accept = accept_workload_path;
    query.context = peer->identity;
    STACK_OF(X509) *path = path_find(&query, fault);
    bool ok = path && (keep_path(path, peer) ||
                       path_fault_set(fault, SSL_AD_INTERNAL_ERROR, NULL, "did not fit in memory"));
    sk_X509_pop_free(path, X509_free);
    return ok;
}

static bool recall(const STACK_OF(CRYPTO_BUFFER) *presented, const struct credential *own,
                   const char *extra_domains, struct path_terms terms, struct verified_peer *peer)
{
    const char *identity = known_paths_identity(presented);
    bool is_federated = false;
    terms.roots = identity ? roots_for(identity, own, extra_domains, &is_federated) : NULL;
    bool is_known = terms.roots && known_paths_recall(presented, &terms, peer);
    peer->is_federated = is_known && is_federated;
    trust_release(terms.roots);
    return is_known;
}

bool verify_chain(const STACK_OF(CRYPTO_BUFFER) *presented, const struct credential *own,
                  const char *extra_domains, enum path_purpose purpose, int64_t wall_ms,
                  struct verified_peer *peer, struct verify_failure *failure)
{
    struct path_terms terms = {NULL, purpose, revocation_generation(), wall_ms};
    if (recall(presented, own, extra_domains, terms, peer))
        return true;
    STACK_OF(X509) *parsed = chain_parse(presented);
    struct path_query query = {.leaf = sk_X509_value(parsed, 0),
                               .intermediates = parsed,
                               .purpose = purpose,
                               .wall_ms = wall_ms};
    struct path_fault fault;
    bool ok =
        verify_leaf(query, own, extra_domains, &terms.roots, peer, &fault) ||
        refuse(failure, presented == credential_chain(own) ? "the" : "the peer's", peer, &fault);
    if (ok)
        known_paths_note(presented, &terms, peer);
    else
        verified_peer_free(peer);
    trust_release(terms.roots);
    sk_X509_pop_free(parsed, X509_free);
    ERR_clear_error();
    return ok;
}

bool verified_peer_is(const struct verified_peer *peer, const struct expected_peer *expected)
{
    bool is = peer->identity == expected->identity;
    for (size_t i = 0; !is && i < expected->alternative_count; i++)
        is = peer->identity == expected->alternatives[i];
    return is && peer->identity;
}

static bool accept_server(const struct expected_peer *expected, const struct verified_peer *peer,
                          struct verify_failure *failure)
{
    if (verified_peer_is(peer, expected))
        return true;
    const char *wanted = expected->identity;
    size_t others = expected->alternative_count;
    if (!wanted && others > 0) {
        wanted = expected->alternatives[0];
        others--;
    }
    if (!wanted)
        return error_set(&failure->error,
                         "the peer has the identity %s, but its service lists none to expect",
                         peer->identity);
    return error_set(&failure->error, "the peer has the wrong identity: %s, but we expected %s%s",
                     peer->identity, wanted, others ? " or another that its service lists" : "");
}

static bool accept_client(const struct credential *own, const char *extra_domains,
                          const struct verified_peer *peer, struct error *error)
{
    struct trust_domain own_domain = trust_domain_of(credential_identity(own));
    struct trust_domain domain = trust_domain_of(peer->identity);
    return peer->is_federated || strcmp(domain.text, own_domain.text) == 0 ||
           trust_domain_is_listed(domain.text, extra_domains) ||
           error_set(error,
                     "the peer has the wrong trust domain: %s is not in %s or in an extra trust "
                     "domain",
                     peer->identity, own_domain.text);
}

bool verify_peer(const STACK_OF(CRYPTO_BUFFER) *presented, const struct credential *own,
                 const struct expected_peer *expected, const char *extra_domains,
                 struct verified_peer *peer, struct verify_failure *failure)
{
    if (!verify_chain(presented, own, extra_domains, expected ? PATH_FOR_SERVER : PATH_FOR_CLIENT,
                      clock_wall_ms(), peer, failure))
        return false;
    if (expected ? accept_server(expected, peer, failure)
                 : accept_client(own, extra_domains, peer, &failure->error))
        return true;
    verified_peer_free(peer);
    failure->reason = REASON_WRONG_IDENTITY;
    failure->alert = SSL_AD_BAD_CERTIFICATE;
    return false;
}

static bool verify_again(struct verified_peer *peer, const struct credential *own,
                         const char *extra_domains, enum path_purpose role, struct error *error)
{
    struct verified_peer fresh = {0};
    struct verify_failure failure;
    if (!verify_chain(peer->chain, own, extra_domains, role, clock_wall_ms(), &fresh, &failure)) {
        *error = failure.error;
        return false;
    }
    bool same = fresh.identity == peer->identity;
    verified_peer_free(same ? peer : &fresh);
    if (same)
        *peer = fresh;
    return same || error_set(error, "the peer's certificate is not for %s", peer->identity);
}

bool verified_peer_is_trusted(struct verified_peer *peer, const struct credential *own,
                              const char *extra_domains, enum path_purpose role,
                              struct error *error)
{
    const CRYPTO_BUFFER *anchor =
        sk_CRYPTO_BUFFER_value(peer->chain, sk_CRYPTO_BUFFER_num(peer->chain) - 1);
    bool is_federated;
    struct trust *roots = roots_for(peer->identity, own, extra_domains, &is_federated);
    bool path_holds = !peer->is_inherited && roots && is_federated == peer->is_federated &&
                      chain_has(roots->roots, anchor);
    trust_release(roots);
    return (path_holds || verify_again(peer, own, extra_domains, role, error)) &&
           (role == PATH_FOR_SERVER || accept_client(own, extra_domains, peer, error));
}

bool verified_peer_lost_its_bundle(const struct verified_peer *peer, const struct credential *own)
{
    bool has_bundle;
    trust_release(roots_for(peer->identity, own, "", &has_bundle));
    return peer->is_federated && !has_bundle;
}

void verified_peer_free(struct verified_peer *peer)
{
    name_unref(peer->identity);
    chain_free(peer->chain);
    *peer = (struct verified_peer){0};
}

bool verified_peer_revoked(const struct verified_peer *peer)
{
    if (!revocation_in_use())
        return false;
    STACK_OF(X509) *parsed = chain_parse(peer->chain);
    bool revoked = !parsed || revocation_find(parsed);
    sk_X509_pop_free(parsed, X509_free);
    return revoked;
}
