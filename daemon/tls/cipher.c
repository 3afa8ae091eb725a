#include "tls/cipher.h"

#include <openssl/digest.h>
#include <openssl/err.h>
#include <openssl/mem.h>

/* The plain AEADs: the _tls13 ones assume that they start at sequence 0, which a restored session
 * does not. */
static const struct cipher_suite suites[] = {
    {0x1301, "TLS_AES_128_GCM_SHA256", 16, 32, EVP_sha256, EVP_aead_aes_128_gcm},
    {0x1302, "TLS_AES_256_GCM_SHA384", 32, 48, EVP_sha384, EVP_aead_aes_256_gcm},
    {0x1303, "TLS_CHACHA20_POLY1305_SHA256", 32, 32, EVP_sha256, EVP_aead_chacha20_poly1305},
};

const struct cipher_suite *cipher_suite_find(uint16_t id)
{
    for (size_t i = 0; i < ARRAY_LENGTH(suites); i++)
        if (suites[i].id == id)
            return &suites[i];
    return NULL;
}

static const struct gcm_engine *second_engine;
static bool uses_second_engine;

bool cipher_use_second_engine(bool is_wanted)
{
    second_engine = ipsec_mb_engine();
    uses_second_engine = is_wanted && second_engine;
    return uses_second_engine;
}

bool cipher_wants_second(const struct cipher *cipher, const struct cipher_suite *suite,
                         uint64_t sequence, size_t length)
{
    return !cipher->second && uses_second_engine &&
           (length >= CIPHER_LONG_RECORD || sequence >= CIPHER_MANY_RECORDS) &&
           suite->aead != EVP_aead_chacha20_poly1305;
}

void cipher_add_second(struct cipher *cipher, const struct cipher_suite *suite, const uint8_t *key)
{
    assert(cipher_wants_second(cipher, suite, 0, CIPHER_LONG_RECORD));
    cipher->second = second_engine->key_new(key, suite->key_length);
}

bool cipher_set_key(struct cipher *cipher, const struct cipher_suite *suite, const uint8_t *key)
{
    cipher_wipe(cipher);
    return EVP_AEAD_CTX_init(&cipher->context, suite->aead(), key, suite->key_length, CIPHER_TAG,
                             NULL);
}

void cipher_wipe(struct cipher *cipher)
{
    if (cipher->second)
        second_engine->key_free(cipher->second);
    EVP_AEAD_CTX_cleanup(&cipher->context);
    OPENSSL_cleanse(cipher, sizeof *cipher);
}

bool cipher_seal(const struct cipher *cipher, const uint8_t *nonce, const uint8_t *header,
                 const uint8_t *input, size_t length, uint8_t type, uint8_t *output)
{
    if (cipher->second) {
        second_engine->seal(cipher->second, nonce, header, input, length, type, output);
        return true;
    }
    size_t trailer_length;
    return EVP_AEAD_CTX_seal_scatter(&cipher->context, output, output + length, &trailer_length,
                                     1 + CIPHER_TAG, nonce, CIPHER_NONCE, input, length, &type, 1,
                                     header, CIPHER_HEADER);
}

bool cipher_open(const struct cipher *cipher, const uint8_t *nonce, const uint8_t *header,
                 const uint8_t *input, size_t length, uint8_t *output)
{
    if (cipher->second)
        return second_engine->open(cipher->second, nonce, header, input, length, output);
    size_t text_length = length - CIPHER_TAG;
    if (EVP_AEAD_CTX_open_gather(&cipher->context, output, nonce, CIPHER_NONCE, input, text_length,
                                 input + text_length, CIPHER_TAG, header, CIPHER_HEADER))
        return true;
    ERR_clear_error();
    return false;
}
