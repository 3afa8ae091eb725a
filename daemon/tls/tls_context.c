#include "base/reserve.h"
#include "tls/cipher.h"
#include "tls/engine.h"
#include "tls/internal.h"

#include <openssl/crypto.h>
#include <openssl/ssl.h>

enum {
    MOST_PEER_CHAIN_BYTES = 64 * KIB
};

#ifdef SSL_GROUP_X25519_MLKEM768
#define POST_QUANTUM_GROUP "X25519MLKEM768"
#define USUAL_GROUPS POST_QUANTUM_GROUP ":X25519:P-256:P-384"
#else
#define POST_QUANTUM_GROUP NULL
#define USUAL_GROUPS "X25519:P-256:P-384"
#endif

/* BoringSSL has no list for TLS 1.3, where it offers AES-128-GCM first on processors with AES. */
static const char TLS12_SUITES[] = "ECDHE-ECDSA-AES128-GCM-SHA256:ECDHE-ECDSA-AES256-GCM-SHA384:"
                                   "ECDHE-RSA-AES128-GCM-SHA256:ECDHE-RSA-AES256-GCM-SHA384";

enum {
    SIGNATURES_OUTSIDE_FIPS = 2 /* the last */
};
static const uint16_t SIGNATURES[] = {
    SSL_SIGN_ECDSA_SECP256R1_SHA256, SSL_SIGN_ECDSA_SECP384R1_SHA384,
    SSL_SIGN_RSA_PSS_RSAE_SHA256,    SSL_SIGN_RSA_PSS_RSAE_SHA384,
    SSL_SIGN_RSA_PSS_RSAE_SHA512,    SSL_SIGN_RSA_PKCS1_SHA256,
    SSL_SIGN_RSA_PKCS1_SHA384,       SSL_SIGN_RSA_PKCS1_SHA512,
    SSL_SIGN_ECDSA_SECP521R1_SHA512, SSL_SIGN_ED25519,
};

/* As Istio defines them. */
static const struct compliance {
    const char *name;
    const char *groups;
    uint16_t least_version; /* 0 leaves it to tls12_enabled */
    uint16_t most_version;
    bool is_fips;
} policies[] = {
    {"", USUAL_GROUPS, 0, TLS1_3_VERSION, false},
    {"pqc", POST_QUANTUM_GROUP, TLS1_3_VERSION, TLS1_3_VERSION, false},
    {"fips-140-2", "P-256", TLS1_2_VERSION, TLS1_2_VERSION, true},
    {"fips-140-3", "P-256:P-384", TLS1_2_VERSION, TLS1_3_VERSION, true},
};
static const struct compliance *compliance = policies;

static const uint8_t ALPN_H2[] = {2, 'h', '2'};

struct tls_options tls_options = {"", "", false};
SSL_CTX *tls_tunnel_context;

/* BoringSSL allocates through these three if the program has them. A KeyUpdate that found no memory
 * would end every flow of its tunnel. */
void *OPENSSL_memory_alloc(size_t size);
void OPENSSL_memory_free(void *memory);
size_t OPENSSL_memory_get_size(void *memory);

void *OPENSSL_memory_alloc(size_t size)
{
    /* BoringSSL copies the whole usable size, and a sanitizer lets nobody read that of 0 bytes.
     * malloc is called here so that tests can tell these calls from our own. */
    void *memory = malloc(size ? size : 1);
    return memory ? memory : reserve_take(size);
}

void OPENSSL_memory_free(void *memory)
{
    explicit_bzero(memory, reserve_usable_size(memory));
    reserve_free(memory);
}

size_t OPENSSL_memory_get_size(void *memory)
{
    return reserve_usable_size(memory);
}

static bool choose_policy(struct error *error)
{
    size_t index = 0;
    while (index < ARRAY_LENGTH(policies) &&
           strcmp(policies[index].name, tls_options.compliance_policy) != 0)
        index++;
    if (index == ARRAY_LENGTH(policies))
        return error_set(error,
                         "COMPLIANCE_POLICY: expected fips-140-2, fips-140-3 or pqc, not \"%.60s\"",
                         tls_options.compliance_policy);
    if (!policies[index].groups)
        return error_set(error, "COMPLIANCE_POLICY: \"pqc\" needs X25519MLKEM768, which the "
                                "BoringSSL of this build lacks; build with `make BORINGSSL=PREFIX` "
                                "on a current one");
    compliance = &policies[index];
    certificates_hold_to_fips(compliance->is_fips);
    cipher_use_second_engine(!compliance->is_fips && !tls_library_is_fips());
    return true;
}

bool tls_allows_tls12(void)
{
    return compliance->least_version ? compliance->least_version == TLS1_2_VERSION
                                     : tls_options.tls12_enabled;
}

bool tls_apply_policy(SSL_CTX *context, struct error *error)
{
    uint16_t least_version = tls_allows_tls12() ? TLS1_2_VERSION : TLS1_3_VERSION;
    size_t signatures =
        ARRAY_LENGTH(SIGNATURES) - (compliance->is_fips ? SIGNATURES_OUTSIDE_FIPS : 0);
    return (SSL_CTX_set_min_proto_version(context, least_version) &&
            SSL_CTX_set_max_proto_version(context, compliance->most_version) &&
            SSL_CTX_set_strict_cipher_list(context, TLS12_SUITES) &&
#ifdef OPENSSL_IS_AWSLC
            (!compliance->is_fips ||
             SSL_CTX_set_ciphersuites(context, "TLS_AES_128_GCM_SHA256:TLS_AES_256_GCM_SHA384")) &&
#endif
            SSL_CTX_set1_curves_list(context, compliance->groups) &&
            SSL_CTX_set_verify_algorithm_prefs(context, SIGNATURES, signatures) &&
            SSL_CTX_set_signing_algorithm_prefs(context, SIGNATURES, signatures) &&
            SSL_CTX_set_alpn_protos(context, ALPN_H2, sizeof ALPN_H2) == 0) ||
           error_set(error, "%s refused the TLS settings", tls_library_name());
}

bool tls_check_suite(const SSL *ssl, struct error *error)
{
    return !compliance->is_fips ||
           SSL_CIPHER_get_cipher_nid(SSL_get_current_cipher(ssl)) != NID_chacha20_poly1305 ||
           error_set(error,
                     "the handshake chose ChaCha20-Poly1305, which COMPLIANCE_POLICY forbids");
}

const char *tls_library_name(void)
{
#ifdef OPENSSL_IS_AWSLC
    return "AWS-LC";
#else
    return "BoringSSL";
#endif
}

bool tls_library_is_fips(void)
{
    return FIPS_mode() == 1;
}

/* Runs only for a client that sends a list. */
static int on_alpn(UNUSED SSL *ssl, const uint8_t **out, uint8_t *out_length,
                   const uint8_t *offered, unsigned length, UNUSED void *argument)
{
    return SSL_select_next_proto((uint8_t **)out, out_length, offered, length, ALPN_H2,
                                 sizeof ALPN_H2) == OPENSSL_NPN_NEGOTIATED
               ? SSL_TLSEXT_ERR_OK
               : SSL_TLSEXT_ERR_ALERT_FATAL;
}

bool tls_start(struct tls_options options, struct error *error)
{
    tls_options = options;
    if (!choose_policy(error))
        return false;
    SSL_CTX *context = SSL_CTX_new(TLS_with_buffers_method());
    bool ok = context && engine_prepare(context) ? tls_apply_policy(context, error)
                                                 : error_set(error, "out of memory");
    if (!ok) {
        SSL_CTX_free(context);
        return false;
    }
    /* No resumption: every tunnel checks a chain. A ticket that BoringSSL queued would also take
     * a sequence number and never be sent. */
    SSL_CTX_set_options(context, SSL_OP_NO_TICKET);
    SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
    SSL_CTX_set_alpn_select_cb(context, on_alpn, NULL);
    SSL_CTX_set_max_cert_list(context, MOST_PEER_CHAIN_BYTES);
    SSL_CTX_set0_buffer_pool(context, certificate_pool());
    SSL_CTX_free(tls_tunnel_context);
    tls_tunnel_context = context;
    return true;
}
