/* Records that a correct peer would never seal, and a check of our reader against BoringSSL's. */
#pragma once

#include "base/buffer.h"
#include "tls/record.h"

/* Appends a record that holds `content`, then `type`, then `padding` zeros. */
void forge_record(struct record_keys *keys, uint8_t type, const void *content, size_t length,
                  size_t padding, struct buffer *wire);
/* Moves `keys` on as after a KeyUpdate, by a derivation apart from the record layer's. */
void forge_next_keys(struct record_keys *keys, const struct cipher_suite *suite);

/* Reads `script` as a series of records, good and bad, and gives them to record_open and to
 * SSL_read under the keys of one real handshake. Aborts unless both deliver the same data and come
 * to the same end, which it returns. */
enum record_status compare_with_ssl_read(const uint8_t *script, size_t length);
