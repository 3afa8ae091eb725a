/* The three suites of TLS 1.3, and the one place where records meet an AEAD engine. */
#pragma once

#include "tls/ipsec_mb.h"

#include <openssl/aead.h>

enum {
    CIPHER_MOST_KEY = 32,
    CIPHER_MOST_SECRET = 48,
    CIPHER_NONCE = 12,
    CIPHER_TAG = 16,
    CIPHER_HEADER = 5, /* a record's header is its additional data */
    /* A key goes to the second engine with the first record this long, or after this many. */
    CIPHER_LONG_RECORD = 4096,
    CIPHER_MANY_RECORDS = 256,
};

struct cipher_suite {
    uint16_t id;
    const char *name;
    size_t key_length;
    size_t secret_length;
    const EVP_MD *(*digest)(void);
    const EVP_AEAD *(*aead)(void);
};

/* NULL for an unknown id. */
const struct cipher_suite *cipher_suite_find(uint16_t id);

/* One key. Zeroed, it has none. */
struct cipher {
    EVP_AEAD_CTX context;
    struct gcm_key *second; /* the same key for the second engine, or NULL */
};

/* Before threads start. Returns whether there is one to use. */
bool cipher_use_second_engine(bool is_wanted);
/* Whether cipher_add_second is worth its 1 KiB, before the record of that number and length. */
bool cipher_wants_second(const struct cipher *cipher, const struct cipher_suite *suite,
                         uint64_t sequence, size_t length);
/* `key` is the one that it has. Without the memory, it goes on as it was. */
void cipher_add_second(struct cipher *cipher, const struct cipher_suite *suite, const uint8_t *key);

/* Wipes the key that `cipher` had. */
bool cipher_set_key(struct cipher *cipher, const struct cipher_suite *suite, const uint8_t *key);
void cipher_wipe(struct cipher *cipher);
/* Encrypts `input` followed by the byte `type`, and writes length + 1 + CIPHER_TAG bytes. */
bool cipher_seal(const struct cipher *cipher, const uint8_t *nonce, const uint8_t *header,
                 const uint8_t *input, size_t length, uint8_t type, uint8_t *output);
/* `length` counts the tag, and is at least that. Writes length - CIPHER_TAG bytes. */
bool cipher_open(const struct cipher *cipher, const uint8_t *nonce, const uint8_t *header,
                 const uint8_t *input, size_t length, uint8_t *output);
