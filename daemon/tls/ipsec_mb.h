/* AES-GCM from Intel's libipsec-mb, as a second engine for records. With VAES it is two to four
 * times as fast as Debian's BoringSSL, which predates that. Any thread may call it. */
#pragma once

#include "base/prelude.h"

struct gcm_key;

/* `seal` and `open` are as cipher_seal and cipher_open. */
struct gcm_engine {
    /* Of 16 or 32 bytes. NULL when out of memory. */
    struct gcm_key *(*key_new)(const uint8_t *bytes, size_t length);
    void (*key_free)(struct gcm_key *key);
    void (*seal)(const struct gcm_key *key, const uint8_t *nonce, const uint8_t *header,
                 const uint8_t *input, size_t length, uint8_t type, uint8_t *output);
    bool (*open)(const struct gcm_key *key, const uint8_t *nonce, const uint8_t *header,
                 const uint8_t *input, size_t length, uint8_t *output);
};

/* NULL if the build has no such library. */
const char *ipsec_mb_version(void);
/* NULL then too, and on a processor that lacks the instructions. */
const struct gcm_engine *ipsec_mb_engine(void);
