/* The TLS 1.3 record layer after the handshake (RFC 8446, sections 4.6, 5, 6 and 7.2). It is ours
 * so that its whole state can move to another process. */
#pragma once

#include "tls/cipher.h"

enum {
    RECORD_HEADER = CIPHER_HEADER,
    RECORD_MOST_PLAINTEXT = 16384,
    RECORD_MOST_BODY = RECORD_MOST_PLAINTEXT + 256,
    RECORD_OVERHEAD = RECORD_HEADER + 1 + CIPHER_TAG,
    RECORD_ALERT_SIZE = RECORD_OVERHEAD + 2,
    RECORD_MESSAGE_HEADER = 4,
    RECORD_MOST_TICKET = 16384,
    /* Empty records, warnings and handshake messages in a row: work that yields no data. */
    RECORD_MOST_FRUITLESS = 32,
    /* Section 5.5 allows AES-GCM 2^24.5 full records under one key. */
    RECORD_REKEY_AFTER = 1 << 23,
};

struct record_keys {
    struct cipher cipher;
    uint64_t sequence;
    uint8_t iv[CIPHER_NONCE];
    uint8_t secret[CIPHER_MOST_SECRET];
};

/* A handshake message may span records. Tickets are passed over, so only a header is ever kept. */
struct record_message {
    uint8_t header[RECORD_MESSAGE_HEADER];
    uint32_t received; /* bytes of header and body so far */
};

struct record_layer {
    const struct cipher_suite *suite;
    struct record_keys read;
    struct record_keys write;
    struct record_message message;
    uint8_t fruitless;
    bool is_server;
    bool update_owed; /* the peer asked for a KeyUpdate, which goes before our next data */
};

enum record_status {
    RECORD_OK,
    RECORD_CLOSED,     /* close_notify */
    RECORD_PEER_ALERT, /* the peer gave up, with fault->alert */
    RECORD_FAULT,      /* we give up, and owe the peer fault->alert */
};

struct record_fault {
    uint8_t alert;
    const char *cause; /* for RECORD_FAULT; constant text */
};

/* `keys` is zeroed or in use. `secret` has suite->secret_length bytes. */
bool record_keys_set(struct record_keys *keys, const struct cipher_suite *suite,
                     const uint8_t *secret, uint64_t sequence);
void record_layer_wipe(struct record_layer *layer);
/* Whether the fields other than keys could have come from record_open. For restored state. */
bool record_layer_is_sound(const struct record_layer *layer);

/* As tls_open, but adds to `consumed` and `produced`, from which it starts. */
enum record_status record_open(struct record_layer *layer, const uint8_t *input, size_t length,
                               size_t *consumed, uint8_t *output, size_t *produced,
                               struct record_fault *fault);
/* As tls_seal. */
size_t record_seal(struct record_layer *layer, const uint8_t *input, size_t length,
                   uint8_t *output);
/* Writes RECORD_ALERT_SIZE bytes. */
bool record_seal_alert(struct record_layer *layer, uint8_t alert, uint8_t *output);

/* The size on the wire of the record that begins with `header`. */
static inline size_t record_size(const uint8_t *header)
{
    return RECORD_HEADER + ((size_t)header[3] << 8 | header[4]);
}
