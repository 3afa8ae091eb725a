
#include "base/reserve.h"
#include "tls/engine.h"
#include "tls/internal.h"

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

static const uint16_t SIGNATURES[] = {
    SSL_SIGN_ECDSA_SECP256R1_SHA256, SSL_SIGN_ECDSA_SECP384R1_SHA384,
    SSL_SIGN_ECDSA_SECP521R1_SHA512, SSL_SIGN_ED25519,
    SSL_SIGN_RSA_PSS_RSAE_SHA256,    SSL_SIGN_RSA_PSS_RSAE_SHA384,
    SSL_SIGN_RSA_PSS_RSAE_SHA512,    SSL_SIGN_RSA_PKCS1_SHA256,
    SSL_SIGN_RSA_PKCS1_SHA384,       SSL_SIGN_RSA_PKCS1_SHA512,
};

static const uint8_t ALPN_H2[] = {2, 'h', '2'};

struct tls_options tls_options;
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

bool tls_apply_policy(SSL_CTX *context, struct error *error)
{
    bool post_quantum = strcmp(tls_options.compliance_policy, "pqc") == 0;
    if (*tls_options.compliance_policy && !post_quantum)
        return error_set(error,
                         "COMPLIANCE_POLICY: \"%s\" is not implemented; use \"pqc\" or leave it "
                         "unset",
                         tls_options.compliance_policy);
    const char *groups = post_quantum ? POST_QUANTUM_GROUP : USUAL_GROUPS;
    if (!groups)
        return error_set(error, "COMPLIANCE_POLICY: \"pqc\" needs X25519MLKEM768, which the "
                                "BoringSSL of this build lacks; build with `make BORINGSSL=PREFIX` "
                                "on a current one");
    bool tls12 = tls_options.tls12_enabled && !post_quantum; /* that group exists only in TLS 1.3 */
    return (SSL_CTX_set_min_proto_version(context, tls12 ? TLS1_2_VERSION : TLS1_3_VERSION) &&
            SSL_CTX_set_max_proto_version(context, TLS1_3_VERSION) &&
            SSL_CTX_set_strict_cipher_list(context, TLS12_SUITES) &&
            SSL_CTX_set1_curves_list(context, groups) &&
            SSL_CTX_set_verify_algorithm_prefs(context, SIGNATURES, ARRAY_LENGTH(SIGNATURES)) &&
            SSL_CTX_set_alpn_protos(context, ALPN_H2, sizeof ALPN_H2) == 0) ||
           error_set(error, "BoringSSL refused the TLS settings");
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
    SSL_CTX *context = SSL_CTX_new(TLS_with_buffers_method());
    bool ok = context && engine_prepare(context) ? tls_apply_policy(context, error)
                                                 : error_set(error, "out of memory");
    if (!ok) {
        SSL_CTX_free(context);
        return false;
    }
    /* No resumption: every tunnel verifies a chain. A ticket that BoringSSL queued would also take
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
