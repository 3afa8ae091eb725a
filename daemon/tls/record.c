#include "tls/record.h"

#include <openssl/hkdf.h>
#include <openssl/mem.h>
#include <openssl/ssl.h>

/* HKDF-Expand-Label with an empty context (section 7.1). `label` has its "tls13 " prefix. */
static bool expand(const struct cipher_suite *suite, const uint8_t *secret, const char *label,
                   uint8_t *out, size_t length)
{
    size_t label_length = strlen(label);
    uint8_t info[32] = {0, (uint8_t)length, (uint8_t)label_length};
    memcpy(info + 3, label, label_length + 1); /* the NUL is the context's length */
    return HKDF_expand(out, length, suite->digest(), secret, suite->secret_length, info,
                       3 + label_length + 1);
}

bool record_keys_set(struct record_keys *keys, const struct cipher_suite *suite,
                     const uint8_t *secret, uint64_t sequence)
{
    uint8_t key[CIPHER_MOST_KEY];
    memcpy(keys->secret, secret, suite->secret_length);
    keys->sequence = sequence;
    bool ok = expand(suite, secret, "tls13 key", key, suite->key_length) &&
              expand(suite, secret, "tls13 iv", keys->iv, CIPHER_NONCE) &&
              cipher_set_key(&keys->cipher, suite, key);
    OPENSSL_cleanse(key, sizeof key);
    return ok;
}

static bool keys_update(struct record_keys *keys, const struct cipher_suite *suite)
{
    uint8_t next[CIPHER_MOST_SECRET];
    bool ok = expand(suite, keys->secret, "tls13 traffic upd", next, suite->secret_length) &&
              record_keys_set(keys, suite, next, 0);
    OPENSSL_cleanse(next, sizeof next);
    return ok;
}

static void keys_prepare_for(struct record_keys *keys, const struct cipher_suite *suite,
                             size_t length)
{
    if (!cipher_wants_second(&keys->cipher, suite, keys->sequence, length))
        return;
    uint8_t key[CIPHER_MOST_KEY];
    if (expand(suite, keys->secret, "tls13 key", key, suite->key_length))
        cipher_add_second(&keys->cipher, suite, key);
    OPENSSL_cleanse(key, sizeof key);
}

/* Uses up a sequence number (section 5.3). They never wrap. */
static bool keys_next_nonce(struct record_keys *keys, uint8_t nonce[CIPHER_NONCE])
{
    if (keys->sequence == UINT64_MAX)
        return false;
    uint64_t sequence = keys->sequence++;
    memcpy(nonce, keys->iv, CIPHER_NONCE);
    for (size_t i = 0; i < sizeof sequence; i++)
        nonce[CIPHER_NONCE - 1 - i] ^= (uint8_t)(sequence >> 8 * i);
    return true;
}

void record_layer_wipe(struct record_layer *layer)
{
    cipher_wipe(&layer->read.cipher);
    cipher_wipe(&layer->write.cipher);
    OPENSSL_cleanse(layer, sizeof *layer);
}

/* Writes length + RECORD_OVERHEAD bytes. */
static bool seal_one(struct record_keys *keys, uint8_t type, const uint8_t *input, size_t length,
                     uint8_t *output)
{
    size_t body_length = length + 1 + CIPHER_TAG;
    uint8_t nonce[CIPHER_NONCE];
    output[0] = SSL3_RT_APPLICATION_DATA;
    output[1] = TLS1_2_VERSION >> 8;
    output[2] = TLS1_2_VERSION & 0xff;
    output[3] = (uint8_t)(body_length >> 8);
    output[4] = (uint8_t)body_length;
    return keys_next_nonce(keys, nonce) &&
           cipher_seal(&keys->cipher, nonce, output, input, length, type, output + RECORD_HEADER);
}

size_t record_seal(struct record_layer *layer, const uint8_t *input, size_t length, uint8_t *output)
{
    static const uint8_t update[] = {SSL3_MT_KEY_UPDATE, 0, 0, 1, SSL_KEY_UPDATE_NOT_REQUESTED};
    size_t written = 0;
    if (layer->update_owed || layer->write.sequence >= RECORD_REKEY_AFTER) {
        if (!seal_one(&layer->write, SSL3_RT_HANDSHAKE, update, sizeof update, output) ||
            !keys_update(&layer->write, layer->suite))
            return 0;
        layer->update_owed = false;
        written = sizeof update + RECORD_OVERHEAD;
    }
    keys_prepare_for(&layer->write, layer->suite, length);
    for (size_t done = 0; done < length;) {
        size_t part = MIN(length - done, RECORD_MOST_PLAINTEXT);
        if (!seal_one(&layer->write, SSL3_RT_APPLICATION_DATA, input + done, part,
                      output + written))
            return 0;
        done += part;
        written += part + RECORD_OVERHEAD;
    }
    return written;
}

bool record_seal_alert(struct record_layer *layer, uint8_t alert, uint8_t *output)
{
    uint8_t body[] = {alert == SSL_AD_CLOSE_NOTIFY ? SSL3_AL_WARNING : SSL3_AL_FATAL, alert};
    return seal_one(&layer->write, SSL3_RT_ALERT, body, sizeof body, output);
}

static enum record_status fail(struct record_fault *fault, uint8_t alert, const char *cause)
{
    *fault = (struct record_fault){alert, cause};
    return RECORD_FAULT;
}

static enum record_status count_fruitless(struct record_layer *layer, struct record_fault *fault)
{
    if (++layer->fruitless <= RECORD_MOST_FRUITLESS)
        return RECORD_OK;
    return fail(fault, SSL_AD_UNEXPECTED_MESSAGE, "too many records in a row without data");
}

/* Only once the header is whole. */
static size_t message_size(const struct record_message *message)
{
    const uint8_t *header = message->header;
    return RECORD_MESSAGE_HEADER + ((size_t)header[1] << 16 | (size_t)header[2] << 8 | header[3]);
}

static enum record_status check_message(const struct record_layer *layer,
                                        struct record_fault *fault)
{
    uint8_t type = layer->message.header[0];
    size_t body_length = message_size(&layer->message) - RECORD_MESSAGE_HEADER;
    if (type == SSL3_MT_KEY_UPDATE)
        return body_length == 1 ? RECORD_OK
                                : fail(fault, SSL_AD_DECODE_ERROR, "a malformed KeyUpdate");
    if (type != SSL3_MT_NEW_SESSION_TICKET || layer->is_server)
        return fail(fault, SSL_AD_UNEXPECTED_MESSAGE, "an unexpected handshake message");
    if (body_length == 0 || body_length > RECORD_MOST_TICKET)
        return fail(fault, SSL_AD_DECODE_ERROR, "an empty or oversized session ticket");
    return RECORD_OK;
}

bool record_layer_is_sound(const struct record_layer *layer)
{
    struct record_fault fault;
    return layer->fruitless <= RECORD_MOST_FRUITLESS &&
           (layer->message.received < RECORD_MESSAGE_HEADER ||
            (check_message(layer, &fault) == RECORD_OK &&
             layer->message.received < message_size(&layer->message)));
}

static enum record_status on_key_update(struct record_layer *layer, uint8_t request,
                                        bool ends_record, struct record_fault *fault)
{
    if (request != SSL_KEY_UPDATE_REQUESTED && request != SSL_KEY_UPDATE_NOT_REQUESTED)
        return fail(fault, SSL_AD_ILLEGAL_PARAMETER, "a malformed KeyUpdate");
    if (!ends_record)
        return fail(fault, SSL_AD_UNEXPECTED_MESSAGE, "bytes under the old key after a KeyUpdate");
    if (!keys_update(&layer->read, layer->suite))
        return fail(fault, SSL_AD_INTERNAL_ERROR, "a KeyUpdate that we had no memory for");
    layer->update_owed |= request == SSL_KEY_UPDATE_REQUESTED;
    return RECORD_OK;
}

static enum record_status on_handshake(struct record_layer *layer, const uint8_t *bytes,
                                       size_t length, struct record_fault *fault)
{
    struct record_message *message = &layer->message;
    enum record_status status = RECORD_OK;
    if (length == 0)
        return fail(fault, SSL_AD_UNEXPECTED_MESSAGE, "an empty handshake record");
    for (size_t at = 0; status == RECORD_OK && at < length;) {
        if (message->received < RECORD_MESSAGE_HEADER) {
            message->header[message->received++] = bytes[at++];
            if (message->received == RECORD_MESSAGE_HEADER)
                status = check_message(layer, fault);
            continue;
        }
        size_t part = MIN(length - at, message_size(message) - message->received);
        at += part;
        message->received += (uint32_t)part;
        if (message->received < message_size(message))
            break;
        message->received = 0;
        status = count_fruitless(layer, fault);
        if (status == RECORD_OK && message->header[0] == SSL3_MT_KEY_UPDATE)
            status = on_key_update(layer, bytes[at - 1], at == length, fault);
    }
    return status;
}

static enum record_status on_alert(struct record_layer *layer, const uint8_t *bytes, size_t length,
                                   struct record_fault *fault)
{
    if (length != 2)
        return fail(fault, SSL_AD_DECODE_ERROR, "a malformed alert");
    if (bytes[0] == SSL3_AL_WARNING && bytes[1] == SSL_AD_CLOSE_NOTIFY)
        return RECORD_CLOSED;
    if (bytes[0] == SSL3_AL_WARNING && bytes[1] == SSL_AD_USER_CANCELLED)
        return count_fruitless(layer, fault);
    fault->alert = bytes[1];
    return RECORD_PEER_ALERT;
}

/* Decrypts to `output`, and adds to `produced` if that was application data. */
static enum record_status open_one(struct record_layer *layer, const uint8_t *record,
                                   uint8_t *output, size_t *produced, struct record_fault *fault)
{
    size_t length = record_size(record) - RECORD_HEADER;
    uint8_t nonce[CIPHER_NONCE];
    keys_prepare_for(&layer->read, layer->suite, length);
    if (length < CIPHER_TAG || !keys_next_nonce(&layer->read, nonce) ||
        !cipher_open(&layer->read.cipher, nonce, record, record + RECORD_HEADER, length, output))
        return fail(fault, SSL_AD_BAD_RECORD_MAC, "a record that fails authentication");
    length -= CIPHER_TAG;
    if (length > RECORD_MOST_PLAINTEXT + 1)
        return fail(fault, SSL_AD_RECORD_OVERFLOW, "an oversized record");
    while (length > 0 && output[length - 1] == 0)
        length--;
    if (length == 0)
        return fail(fault, SSL_AD_UNEXPECTED_MESSAGE, "a record of padding alone");

    uint8_t type = output[--length];
    if (type == SSL3_RT_HANDSHAKE)
        return on_handshake(layer, output, length, fault);
    if (layer->message.received > 0)
        return fail(fault, SSL_AD_UNEXPECTED_MESSAGE, "a record inside a handshake message");
    if (type == SSL3_RT_ALERT)
        return on_alert(layer, output, length, fault);
    if (type != SSL3_RT_APPLICATION_DATA)
        return fail(fault, SSL_AD_UNEXPECTED_MESSAGE, "a record of unknown type");
    if (length == 0)
        return count_fruitless(layer, fault);
    layer->fruitless = 0;
    *produced += length;
    return RECORD_OK;
}

enum record_status record_open(struct record_layer *layer, const uint8_t *input, size_t length,
                               size_t *consumed, uint8_t *output, size_t *produced,
                               struct record_fault *fault)
{
    enum record_status status = RECORD_OK;
    while (status == RECORD_OK && length - *consumed >= RECORD_HEADER) {
        const uint8_t *record = input + *consumed;
        size_t size = record_size(record);
        if (record[0] != SSL3_RT_APPLICATION_DATA || (record[1] << 8 | record[2]) != TLS1_2_VERSION)
            return fail(fault, SSL_AD_UNEXPECTED_MESSAGE, "bytes that are no encrypted record");
        if (size > RECORD_HEADER + RECORD_MOST_BODY)
            return fail(fault, SSL_AD_RECORD_OVERFLOW, "an oversized record");
        if (size > length - *consumed)
            break;
        *consumed += size;
        status = open_one(layer, record, output + *produced, produced, fault);
    }
    return status;
}
