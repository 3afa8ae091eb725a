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

bool cipher_use_second_engine(bool is_wanted)
{
    second_engine = is_wanted ? ipsec_mb_engine() : NULL;
    return second_engine != NULL;
}

bool cipher_set_key(struct cipher *cipher, const struct cipher_suite *suite, const uint8_t *key)
{
    cipher_wipe(cipher);
    if (second_engine && suite->aead != EVP_aead_chacha20_poly1305) {
        cipher->second.engine = second_engine;
        cipher->second.key_length = suite->key_length;
        memcpy(cipher->second.key_bytes, key, suite->key_length);
    }
    return EVP_AEAD_CTX_init(&cipher->context, suite->aead(), key, suite->key_length, CIPHER_TAG,
                             NULL);
}

void cipher_wipe(struct cipher *cipher)
{
    if (cipher->second.key)
        cipher->second.engine->key_free(cipher->second.key);
    EVP_AEAD_CTX_cleanup(&cipher->context);
    OPENSSL_cleanse(cipher, sizeof *cipher);
}

/* Its key takes over 1 KiB, so it is made only for a tunnel that needs it. */
static bool goes_to_second(struct cipher *cipher, size_t length)
{
    struct second_cipher *second = &cipher->second;
    if (!second->engine || length < CIPHER_LONG_RECORD)
        return false;
    if (!second->key)
        second->key = second->engine->key_new(second->key_bytes, second->key_length);
    return second->key != NULL;
}

bool cipher_seal(struct cipher *cipher, const uint8_t *nonce, const uint8_t *header,
                 const uint8_t *input, size_t length, uint8_t type, uint8_t *output)
{
    if (goes_to_second(cipher, length)) {
        cipher->second.engine->seal(cipher->second.key, nonce, header, input, length, type, output);
        return true;
    }
    size_t trailer_length;
    return EVP_AEAD_CTX_seal_scatter(&cipher->context, output, output + length, &trailer_length,
                                     1 + CIPHER_TAG, nonce, CIPHER_NONCE, input, length, &type, 1,
                                     header, CIPHER_HEADER);
}

bool cipher_open(struct cipher *cipher, const uint8_t *nonce, const uint8_t *header,
                 const uint8_t *input, size_t length, uint8_t *output)
{
    if (goes_to_second(cipher, length))
        return cipher->second.engine->open(cipher->second.key, nonce, header, input, length,
                                           output);
    size_t text_length = length - CIPHER_TAG;
    if (EVP_AEAD_CTX_open_gather(&cipher->context, output, nonce, CIPHER_NONCE, input, text_length,
                                 input + text_length, CIPHER_TAG, header, CIPHER_HEADER))
        return true;
    ERR_clear_error();
    return false;
}
