#include "source/spiffe/spiffe_decode.h"

#include "identity/certificate.h"
#include "mesh/identity.h"

#include <openssl/bytestring.h>
#include <openssl/err.h>
#include <openssl/evp.h>

static struct trust *read_roots(ProtobufCBinaryData der)
{
    STACK_OF(X509) *roots = NULL;
    struct trust *trust =
        certificates_read_der(der.data, der.len, &roots) ? trust_acquire(roots) : NULL;
    sk_X509_pop_free(roots, X509_free);
    return trust;
}

/* A bundle with no root trusts nobody, as does no bundle. */
static bool add_bundle(const Spiffe__Bundle *bundle, struct bundles *out, struct error *error)
{
    struct trust_domain domain;
    if (!trust_domain_parse(bundle->trust_domain, &domain))
        return error_set(error, "\"%.100s\" is not a trust domain", bundle->trust_domain);
    if (out->count == BUNDLES_MOST)
        return error_set(error, "more than the limit of %d bundles", BUNDLES_MOST);
    if (bundle->roots.len == 0)
        return true;
    struct trust *trust = read_roots(bundle->roots);
    bool added = trust && bundles_put(out, domain.text, trust);
    trust_release(trust);
    return added || error_set(error, "the bundle of %s is malformed", domain.text);
}

struct parts {
    const char *identity;
    const ProtobufCBinaryData *chain;
    size_t chain_count;
    ProtobufCBinaryData key;
    struct trust *roots;
    struct bundles foreign;
};

static const struct credential *assemble(const struct parts *parts, struct error *error)
{
    STACK_OF(X509) *chain = NULL;
    bool has_chain = parts->chain_count > 0;
    for (size_t i = 0; has_chain && i < parts->chain_count; i++)
        has_chain = certificates_read_der(parts->chain[i].data, parts->chain[i].len, &chain);
    CBS cursor;
    CBS_init(&cursor, parts->key.data, parts->key.len);
    EVP_PKEY *key = EVP_parse_private_key(&cursor);
    ERR_clear_error();

    const struct credential *credential = NULL;
    if (!has_chain || !key || CBS_len(&cursor) > 0)
        error_set(error, "the %s is malformed", has_chain ? "key" : "chain");
    else if (!parts->roots)
        error_set(error, "the bundle of its own trust domain is missing or malformed");
    else
        credential = credential_new_federated(chain, key, parts->roots, &parts->foreign, error);
    EVP_PKEY_free(key);
    sk_X509_pop_free(chain, X509_free);
    if (!credential || strcmp(credential_identity(credential), parts->identity) == 0)
        return credential;
    error_set(error, "the certificate is for %s", credential_identity(credential));
    credential_unref(credential);
    return NULL;
}

static enum grant_outcome report_absence(const char *identity, size_t others, struct error *error)
{
    if (others == 0)
        error_set(error, "the agent has no identity for it");
    else
        error_set(error, "the agent has %zu %s for it, but not %s", others,
                  others == 1 ? "identity" : "identities", identity);
    return GRANT_ABSENT;
}

enum grant_outcome spiffe_decode_grant(const Spiffe__Grants *answer, const char *identity,
                                       const struct credential **out, struct error *error)
{
    const Spiffe__Grant *grant = NULL;
    bool has_nameless = false;
    for (size_t i = 0; !grant && i < answer->n_grants; i++) {
        has_nameless |= !*answer->grants[i]->identity;
        if (!*identity || strcmp(answer->grants[i]->identity, identity) == 0)
            grant = answer->grants[i];
    }
    if (!grant && !has_nameless)
        return report_absence(identity, answer->n_grants, error);
    if (!grant) {
        error_set(error, "an identity has no ID");
        return GRANT_MALFORMED;
    }
    struct parts parts = {grant->identity, &grant->chain, 1, grant->key,
                          .roots = read_roots(grant->roots)};
    bool good = true;
    for (size_t i = 0; good && i < answer->n_foreign; i++)
        good = add_bundle(answer->foreign[i], &parts.foreign, error);
    *out = good ? assemble(&parts, error) : NULL;
    trust_release(parts.roots);
    bundles_free(&parts.foreign);
    return *out ? GRANT_FOUND : GRANT_MALFORMED;
}

static bool is_named(const Spiffe__Pair *name, const char *identity)
{
    struct trust_domain domain = trust_domain_of(identity);
    return strcmp(name->first, domain.text) == 0 &&
           strcmp(name->second, identity + strlen(IDENTITY_SCHEME) + strlen(domain.text)) == 0;
}

enum grant_outcome spiffe_decode_delegated(const Spiffe__DelegatedGrants *answer,
                                           const char *identity, const struct bundles *node,
                                           const struct credential **out, struct error *error)
{
    const Spiffe__DelegatedGrant *grant = NULL;
    for (size_t i = 0; !grant && i < answer->n_grants; i++) {
        const Spiffe__DelegatedChain *chain = answer->grants[i]->chain;
        if (!chain || !chain->identity) {
            error_set(error, "an identity has no ID");
            return GRANT_MALFORMED;
        }
        if (is_named(chain->identity, identity))
            grant = answer->grants[i];
    }
    if (!grant)
        return report_absence(identity, answer->n_grants, error);
    struct parts parts = {identity, grant->chain->certificates, grant->chain->n_certificates,
                          grant->key, .roots = bundles_find(node, trust_domain_of(identity).text)};
    bool good = true;
    for (size_t i = 0; good && i < answer->n_foreign_domains; i++) {
        struct trust_domain domain;
        struct trust *roots = trust_domain_parse(answer->foreign_domains[i], &domain)
                                  ? bundles_find(node, domain.text)
                                  : NULL;
        good = !roots || bundles_put(&parts.foreign, domain.text, roots) ||
               error_set(error, "out of memory");
    }
    *out = good ? assemble(&parts, error) : NULL;
    bundles_free(&parts.foreign);
    return *out ? GRANT_FOUND : GRANT_MALFORMED;
}

bool spiffe_decode_bundles(const Spiffe__NodeBundles *answer, const struct bundles *old,
                           struct bundles *out, struct error *error)
{
    bool all_good = true;
    for (size_t i = 0; i < answer->n_bundles; i++) {
        if (add_bundle(answer->bundles[i], out, error))
            continue;
        all_good = false;
        struct trust_domain domain;
        struct trust *roots = trust_domain_parse(answer->bundles[i]->trust_domain, &domain)
                                  ? bundles_find(old, domain.text)
                                  : NULL;
        if (roots)
            bundles_put(out, domain.text, roots);
    }
    return all_good;
}
