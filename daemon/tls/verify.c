#include "tls/verify.h"

#include "base/settings.h"
#include "tls/revocation.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

struct phrase {
    char text[200];
};

static struct phrase name_phrase(const X509_NAME *name)
{
    struct phrase phrase = {""};
    X509_NAME_oneline(name, phrase.text, sizeof phrase.text);
    return phrase;
}

static struct phrase time_phrase(int64_t wall_ms)
{
    struct phrase phrase = {""};
    time_t seconds = wall_ms / 1000;
    struct tm parts;
    if (gmtime_r(&seconds, &parts))
        strftime(phrase.text, sizeof phrase.text, "%FT%TZ", &parts);
    return phrase;
}

/* Puts "the peer's certificate" before the predicate in failure->error. `culprit` is the
 * certificate at fault, if that is not the leaf. */
static bool refuse(struct verify_failure *failure, uint8_t alert, const struct verified_peer *peer,
                   const X509 *culprit)
{
    struct error predicate = failure->error;
    failure->alert = alert;
    if (peer->identities.count == 0)
        return error_set(&failure->error, "the peer's certificate %s", predicate.text);
    if (!culprit)
        return error_set(&failure->error, "the peer's certificate for %s %s",
                         peer->identities.names[0], predicate.text);
    return error_set(&failure->error, "the CA certificate \"%s\" in the chain of %s %s",
                     name_phrase(X509_get_subject_name(culprit)).text, peer->identities.names[0],
                     predicate.text);
}

static bool out_of_memory(struct verify_failure *failure)
{
    failure->alert = SSL_AD_INTERNAL_ERROR;
    return error_set(&failure->error, "out of memory while verifying the peer's certificate");
}

/* Gives the predicate and the alert for a path that BoringSSL refused. */
static uint8_t explain_path(int code, const X509 *culprit, bool peer_is_server, struct error *error)
{
    switch (code) {
    case X509_V_ERR_CERT_HAS_EXPIRED:
        error_set(error, "expired at %s", time_phrase(certificate_expiry_ms(culprit)).text);
        return SSL_AD_CERTIFICATE_EXPIRED;
    case X509_V_ERR_CERT_NOT_YET_VALID:
        error_set(error, "is not valid until %s; compare the clocks",
                  time_phrase(certificate_start_ms(culprit)).text);
        return SSL_AD_CERTIFICATE_EXPIRED;
    case X509_V_ERR_UNABLE_TO_GET_ISSUER_CERT:
    case X509_V_ERR_UNABLE_TO_GET_ISSUER_CERT_LOCALLY:
    case X509_V_ERR_UNABLE_TO_VERIFY_LEAF_SIGNATURE:
    case X509_V_ERR_DEPTH_ZERO_SELF_SIGNED_CERT:
    case X509_V_ERR_SELF_SIGNED_CERT_IN_CHAIN:
    case X509_V_ERR_CERT_SIGNATURE_FAILURE:
        error_set(error, "has an unknown issuer, \"%s\": none of our trusted roots signed it",
                  name_phrase(X509_get_issuer_name(culprit)).text);
        return SSL_AD_UNKNOWN_CA;
    case X509_V_ERR_INVALID_PURPOSE:
        error_set(error, "has a key usage that does not allow %s",
                  peer_is_server ? "serverAuth" : "clientAuth");
        return SSL_AD_UNSUPPORTED_CERTIFICATE;
    default:
        error_set(error, "is invalid: %s", X509_verify_cert_error_string(code));
        return SSL_AD_BAD_CERTIFICATE;
    }
}

static bool has_weak_signature(const X509 *certificate)
{
    int digest = NID_undef;
    OBJ_find_sigid_algs(X509_get_signature_nid(certificate), &digest, NULL);
    return digest == NID_sha1 || digest == NID_md5 || digest == NID_md4;
}

/* What BoringSSL's path check leaves to its caller. Keeps the path in `peer`. */
static bool accept_path(const STACK_OF(X509) *path, struct verified_peer *peer,
                        struct verify_failure *failure)
{
    X509 *leaf = sk_X509_value(path, 0);
    if (X509_get_extension_flags(leaf) & EXFLAG_CA) {
        error_set(&failure->error, "is a CA's, not a workload's");
        return refuse(failure, SSL_AD_BAD_CERTIFICATE, peer, NULL);
    }
    X509 *revoked = revocation_find(path);
    if (revoked) {
        failure->reason = REASON_REVOKED;
        error_set(&failure->error, "is revoked");
        return refuse(failure, SSL_AD_CERTIFICATE_REVOKED, peer, revoked == leaf ? NULL : revoked);
    }
    peer->chain = sk_CRYPTO_BUFFER_new_null();
    peer->expiry_ms = INT64_MAX;
    for (size_t i = 0; i < sk_X509_num(path); i++) {
        X509 *certificate = sk_X509_value(path, i);
        bool is_anchor = i + 1 == sk_X509_num(path);
        if (!certificate_key_is_strong(certificate) ||
            (!is_anchor && has_weak_signature(certificate))) {
            error_set(&failure->error, "is too weak: it has an RSA key under 2048 bits, or a "
                                       "signature with SHA-1 or MD5");
            return refuse(failure, SSL_AD_BAD_CERTIFICATE, peer, i ? certificate : NULL);
        }
        if (!peer->chain || !chain_add(peer->chain, certificate))
            return out_of_memory(failure);
        peer->expiry_ms = MIN(peer->expiry_ms, certificate_expiry_ms(certificate));
    }
    return true;
}

static bool verify_path(STACK_OF(X509) *presented, X509_STORE *trust, bool peer_is_server,
                        struct verified_peer *peer, struct verify_failure *failure)
{
    X509 *leaf = sk_X509_value(presented, 0);
    X509_STORE_CTX *context = X509_STORE_CTX_new();
    bool ok;
    if (!context || !X509_STORE_CTX_init(context, trust, leaf, presented) ||
        !X509_STORE_CTX_set_default(context, peer_is_server ? "ssl_server" : "ssl_client")) {
        ok = out_of_memory(failure);
    } else if (X509_verify_cert(context) == 1) {
        ok = accept_path(X509_STORE_CTX_get0_chain(context), peer, failure);
    } else {
        X509 *culprit = X509_STORE_CTX_get_current_cert(context);
        uint8_t alert = explain_path(X509_STORE_CTX_get_error(context), culprit ? culprit : leaf,
                                     peer_is_server, &failure->error);
        ok = refuse(failure, alert, peer, culprit == leaf ? NULL : culprit);
    }
    X509_STORE_CTX_free(context);
    return ok;
}

const char *verified_peer_match(const struct verified_peer *peer,
                                const struct expected_peer *expected)
{
    for (size_t i = 0; i < peer->identities.count; i++) {
        const char *identity = peer->identities.names[i];
        if (identity == expected->identity)
            return identity;
        for (size_t k = 0; k < expected->alternative_count; k++)
            if (identity == expected->alternatives[k])
                return identity;
    }
    return NULL;
}

static bool accept_server(const struct expected_peer *expected, struct verified_peer *peer,
                          struct verify_failure *failure)
{
    peer->identity = verified_peer_match(peer, expected);
    if (peer->identity)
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
                         peer->identities.names[0]);
    return error_set(&failure->error, "the peer has the wrong identity: %s, but we expected %s%s",
                     peer->identities.names[0], wanted,
                     others ? " or another that its service lists" : "");
}

/* `identity` is known to be well formed. */
static const char *trust_domain_of(const char *identity, size_t *length)
{
    const char *domain = identity + strlen("spiffe://");
    *length = strcspn(domain, "/");
    return domain;
}

static bool is_extra_trust_domain(const char *domain, size_t length)
{
    static const char separators[] = ", \t\r\n";
    const char *at = settings.extra_trust_domains;
    while (*(at += strspn(at, separators))) {
        size_t item_length = strcspn(at, separators);
        if (item_length == length && memcmp(at, domain, length) == 0)
            return true;
        at += item_length;
    }
    return false;
}

/* The identity that policies see is one that passed this check, even if another comes first. */
static bool accept_client(const struct credential *own, struct verified_peer *peer,
                          struct verify_failure *failure)
{
    size_t own_length;
    const char *own_domain = trust_domain_of(credential_identity(own), &own_length);
    for (size_t i = 0; i < peer->identities.count; i++) {
        size_t length;
        const char *domain = trust_domain_of(peer->identities.names[i], &length);
        if ((length == own_length && memcmp(domain, own_domain, length) == 0) ||
            is_extra_trust_domain(domain, length)) {
            peer->identity = peer->identities.names[i];
            return true;
        }
    }
    return error_set(&failure->error,
                     "the peer has the wrong trust domain: %s is not in %.*s or in an extra trust "
                     "domain",
                     peer->identities.names[0], (int)own_length, own_domain);
}

bool verify_peer(const STACK_OF(CRYPTO_BUFFER) *presented, const struct credential *own,
                 const struct expected_peer *expected, struct verified_peer *peer,
                 struct verify_failure *failure)
{
    STACK_OF(X509) *parsed = chain_parse(presented);
    bool ok;
    failure->reason = REASON_TLS;
    if (sk_X509_num(parsed) == 0) {
        error_set(&failure->error, "is malformed");
        ok = refuse(failure, SSL_AD_BAD_CERTIFICATE, peer, NULL);
    } else if (!certificate_identities(sk_X509_value(parsed, 0), &peer->identities,
                                       &failure->error)) {
        ok = refuse(failure, SSL_AD_BAD_CERTIFICATE, peer, NULL);
    } else {
        ok = verify_path(parsed, credential_trust(own), expected, peer, failure);
    }
    sk_X509_pop_free(parsed, X509_free);
    ERR_clear_error();
    if (!ok)
        return false;
    if (expected ? accept_server(expected, peer, failure) : accept_client(own, peer, failure))
        return true;
    failure->reason = REASON_WRONG_IDENTITY;
    failure->alert = SSL_AD_BAD_CERTIFICATE;
    return false;
}

void verified_peer_free(struct verified_peer *peer)
{
    identities_free(&peer->identities);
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
