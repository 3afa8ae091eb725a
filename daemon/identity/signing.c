#include "identity/signing.h"

#include "io/request.h"

#include <openssl/bytestring.h>
#include <openssl/err.h>
#include <openssl/evp.h>
#include <openssl/rsa.h>
#include <pthread.h>

enum {
    TLS13_PADDING = 64,
    NAMED_CURVE = 3,
    FIELDS_OF_A_SIGNED_OBJECT = 3, /* at least, in X.509 and PKCS #10 */
};

static int key_number_index;

static enum ssl_private_key_result_t ask_keeper(SSL *ssl, uint8_t *out, size_t *out_length,
                                                size_t room, uint16_t algorithm,
                                                const uint8_t *message, size_t length)
{
    uint32_t key_number = (uint32_t)(uintptr_t)SSL_get_ex_data(ssl, key_number_index);
    ssize_t signed_length =
        request_make(&(struct request_call){{REQUEST_SIGNATURE, key_number, .choice = algorithm},
                                            .tail = {(void *)message, length},
                                            .result = {out, room}});
    *out_length = (size_t)MAX(signed_length, 0);
    return signed_length > 0 ? ssl_private_key_success : ssl_private_key_failure;
}

static void reserve_index(void)
{
    key_number_index = SSL_get_ex_new_index(0, NULL, NULL, NULL, NULL);
}

bool signing_delegate(SSL *ssl, CRYPTO_BUFFER *const *chain, size_t count, uint32_t key_number)
{
    static const SSL_PRIVATE_KEY_METHOD method = {.sign = ask_keeper};
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, reserve_index);
    /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
    return SSL_set_ex_data(ssl, key_number_index, (void *)(uintptr_t)key_number) &&
           SSL_set_chain_and_key(ssl, chain, count, NULL, &method);
}

/* RFC 8446, 4.4.3: spaces, one of two sentences, and the hash of the transcript. */
static bool is_of_tls13(CBS message)
{
    static const char server[] = "TLS 1.3, server CertificateVerify";
    static const char client[] = "TLS 1.3, client CertificateVerify";
    uint8_t byte = ' ';
    for (int i = 0; i < TLS13_PADDING; i++)
        if (!CBS_get_u8(&message, &byte) || byte != ' ')
            return false;
    CBS context;
    return CBS_get_bytes(&message, &context, sizeof server) &&
           (CBS_mem_equal(&context, (const uint8_t *)server, sizeof server) ||
            CBS_mem_equal(&context, (const uint8_t *)client, sizeof client)) &&
           (CBS_len(&message) == SHA256_DIGEST_LENGTH || CBS_len(&message) == SHA384_DIGEST_LENGTH);
}

/* RFC 8422, 5.4: both randoms, a curve, and a point of X25519, P-256 or P-384. */
static bool is_of_tls12_server(CBS message)
{
    uint8_t type = 0;
    CBS point;
    return CBS_skip(&message, (size_t)2 * SSL3_RANDOM_SIZE) && CBS_get_u8(&message, &type) &&
           type == NAMED_CURVE && CBS_skip(&message, sizeof(uint16_t)) &&
           CBS_get_u8_length_prefixed(&message, &point) && CBS_len(&message) == 0 &&
           (CBS_len(&point) == 32 || CBS_len(&point) == 65 || CBS_len(&point) == 97);
}

/* RFC 5246, 7.4.8: every message from the ClientHello to the ClientKeyExchange. */
static bool is_of_tls12_client(CBS message)
{
    uint8_t type = 0;
    CBS body;
    if (CBS_len(&message) == 0 || CBS_data(&message)[0] != SSL3_MT_CLIENT_HELLO)
        return false;
    while (CBS_len(&message) > 0)
        if (!CBS_get_u8(&message, &type) || !CBS_get_u24_length_prefixed(&message, &body))
            return false;
    return type == SSL3_MT_CLIENT_KEY_EXCHANGE;
}

/* What a TLS 1.2 server signs is nearly all free bytes, and a small certificate request fits them.
 */
static bool is_a_signed_object(CBS message)
{
    CBS fields;
    CBS field;
    size_t count = 0;
    if (!CBS_get_asn1(&message, &fields, CBS_ASN1_SEQUENCE) || CBS_len(&message) > 0)
        return false;
    while (CBS_get_any_asn1_element(&fields, &field, NULL, NULL))
        count++;
    return count >= FIELDS_OF_A_SIGNED_OBJECT;
}

bool signing_is_for_handshake(const uint8_t *message, size_t length, uint16_t algorithm,
                              bool allows_tls12)
{
    CBS whole;
    CBS_init(&whole, message, length);
    if (is_of_tls13(whole))
        return SSL_get_signature_algorithm_key_type(algorithm) != EVP_PKEY_RSA ||
               SSL_is_signature_algorithm_rsa_pss(algorithm);
    return allows_tls12 && !is_a_signed_object(whole) &&
           (is_of_tls12_server(whole) || is_of_tls12_client(whole));
}

bool signing_sign(EVP_PKEY *key, uint16_t algorithm, const uint8_t *message, size_t length,
                  uint8_t *out, size_t *out_length)
{
    const EVP_MD *digest = SSL_get_signature_algorithm_digest(algorithm);
    if (SSL_get_signature_algorithm_key_type(algorithm) != EVP_PKEY_id(key) ||
        (digest && (EVP_MD_size(digest) < SHA256_DIGEST_LENGTH || digest == EVP_md5_sha1())))
        return false;
    EVP_MD_CTX context;
    EVP_PKEY_CTX *options = NULL;
    EVP_MD_CTX_init(&context);
    bool is_signed = EVP_DigestSignInit(&context, &options, digest, NULL, key) &&
                     (!SSL_is_signature_algorithm_rsa_pss(algorithm) ||
                      (EVP_PKEY_CTX_set_rsa_padding(options, RSA_PKCS1_PSS_PADDING) &&
                       EVP_PKEY_CTX_set_rsa_pss_saltlen(options, (int)EVP_MD_size(digest)))) &&
                     EVP_DigestSign(&context, out, out_length, message, length);
    EVP_MD_CTX_cleanup(&context);
    ERR_clear_error();
    return is_signed;
}
