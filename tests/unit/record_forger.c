#include "record_forger.h"

#include "test_certs.h"

#include <openssl/bytestring.h>
#include <openssl/err.h>
#include <openssl/hmac.h>
#include <openssl/ssl.h>
#include <stdio.h>
#include <string.h>

enum {
    MOST_STEPS = 64,
    MOST_INNER = RECORD_MOST_BODY + 64,
};

void forge_record(struct record_keys *keys, uint8_t type, const void *content, size_t length,
                  size_t padding, struct buffer *wire)
{
    static uint8_t inner[MOST_INNER];
    size_t inner_length = length + 1 + padding;
    size_t body_length = inner_length + CIPHER_TAG;
    REQUIRE(inner_length <= sizeof inner);
    memcpy(inner, content, length);
    inner[length] = type;
    memset(inner + length + 1, 0, padding);

    uint8_t nonce[CIPHER_NONCE];
    uint64_t sequence = keys->sequence++;
    for (size_t i = CIPHER_NONCE; i-- > 0; sequence >>= 8)
        nonce[i] = keys->iv[i] ^ (uint8_t)sequence;
    uint8_t *record = buffer_extend(wire, RECORD_HEADER + body_length);
    REQUIRE(record);
    memcpy(record, (uint8_t[]){23, 3, 3, body_length >> 8, body_length & 0xff}, RECORD_HEADER);
    REQUIRE(EVP_AEAD_CTX_seal(&keys->cipher.context, record + RECORD_HEADER, &body_length,
                              body_length, nonce, sizeof nonce, inner, inner_length, record,
                              RECORD_HEADER));
}

void forge_next_keys(struct record_keys *keys, const struct cipher_suite *suite)
{
    /* One block of HKDF-Expand: the length, the label, an empty context, and the counter. */
    uint8_t info[] = "\0?\x11tls13 traffic upd\0\1";
    uint8_t next[EVP_MAX_MD_SIZE];
    info[1] = (uint8_t)suite->secret_length;
    REQUIRE(HMAC(suite->digest(), keys->secret, suite->secret_length, info, sizeof info - 1, next,
                 NULL));
    REQUIRE(record_keys_set(keys, suite, next, 0));
}

struct comparison {
    SSL *reference;
    struct record_layer ours;
    struct record_layer sender;
    const char *label; /* of the secret that the readers need, in the key log */
    uint8_t secret[CIPHER_MOST_SECRET];
    bool bad_ticket_possible;
    bool last_was_alert;
};

static void on_key_log(const SSL *ssl, const char *line)
{
    struct comparison *comparison = SSL_get_app_data(ssl);
    if (!comparison || strncmp(line, comparison->label, strlen(comparison->label)) != 0)
        return;
    BIGNUM *number = NULL;
    int digits = BN_hex2bn(&number, strrchr(line, ' ') + 1);
    REQUIRE(digits > 0 && BN_bn2bin_padded(comparison->secret, (size_t)digits / 2, number));
    BN_free(number);
}

static SSL *new_ssl(bool server)
{
    static SSL_CTX *context;
    if (!context) {
        context = SSL_CTX_new(TLS_method());
        REQUIRE(context && SSL_CTX_use_certificate(context, test_root()->certificate) &&
                SSL_CTX_use_PrivateKey(context, test_root()->key) &&
                SSL_CTX_set1_curves_list(context, "X25519"));
        SSL_CTX_set_options(context, SSL_OP_NO_TICKET);
        SSL_CTX_set_keylog_callback(context, on_key_log);
    }
    SSL *ssl = SSL_new(context);
    REQUIRE(ssl);
    (server ? SSL_set_accept_state : SSL_set_connect_state)(ssl);
    return ssl;
}

static void start(struct comparison *comparison, bool server)
{
    SSL *reference = new_ssl(server);
    SSL *peer = new_ssl(!server);
    BIO *inward = BIO_new(BIO_s_mem());
    BIO *outward = BIO_new(BIO_s_mem());
    REQUIRE(inward && outward && BIO_up_ref(inward) && BIO_up_ref(outward));
    SSL_set_bio(reference, inward, outward);
    SSL_set_bio(peer, outward, inward);
    comparison->reference = reference;
    comparison->label = server ? "CLIENT_TRAFFIC_SECRET_0" : "SERVER_TRAFFIC_SECRET_0";
    SSL_set_app_data(reference, comparison);
    for (int flight = 0; flight < 3; flight++) {
        SSL_do_handshake(peer);
        SSL_do_handshake(reference);
    }
    REQUIRE(SSL_is_init_finished(reference) && SSL_version(reference) == TLS1_3_VERSION);
    SSL_free(peer);

    const struct cipher_suite *suite =
        cipher_suite_find(SSL_CIPHER_get_protocol_id(SSL_get_current_cipher(reference)));
    comparison->ours.suite = comparison->sender.suite = suite;
    comparison->ours.is_server = server;
    REQUIRE(record_keys_set(&comparison->ours.read, suite, comparison->secret, 0));
    REQUIRE(record_keys_set(&comparison->sender.write, suite, comparison->secret, 0));
}

static uint8_t next_byte(CBS *script)
{
    uint8_t byte = 0;
    return CBS_get_u8(script, &byte) ? byte : 0;
}

/* Mostly small, and otherwise near the limit of a record. */
static size_t next_size(CBS *script)
{
    uint8_t byte = next_byte(script);
    return byte < 240 ? byte % 24U : RECORD_MOST_PLAINTEXT + 243U - byte;
}

static void forge_message(struct comparison *comparison, const uint8_t *message, size_t length,
                          CBS *script, struct buffer *wire)
{
    for (size_t done = 0, part; done < length; done += part) {
        part = 1 + next_byte(script) % (length - done);
        forge_record(&comparison->sender.write, SSL3_RT_HANDSHAKE, message + done, part,
                     next_byte(script) % 3, wire);
    }
}

static void forge_step(struct comparison *comparison, CBS *script, struct buffer *wire)
{
    static const uint8_t ticket[] = {4, 0, 0, 14, 0, 0, 1, 0, 1, 2, 3, 4, 0, 0, 1, 'x', 0, 0};
    static uint8_t data[3 * RECORD_MOST_PLAINTEXT];
    struct record_keys *keys = &comparison->sender.write;
    uint8_t choice = next_byte(script) % 32;
    size_t length = next_size(script);
    memset(data, next_byte(script) % 4, length);
    comparison->last_was_alert = choice >= 26 && choice < 29;
    if (choice < 8) {
        size_t padding = next_size(script);
        forge_record(keys, SSL3_RT_APPLICATION_DATA, data, length,
                     MIN(padding, MOST_INNER - 1 - length), wire);
    } else if (choice < 16) {
        length = 1 + length * (1 + choice % 2);
        comparison->sender.update_owed = choice > 12;
        REQUIRE(buffer_extend(wire, length + 8 * RECORD_OVERHEAD));
        wire->length = record_seal(&comparison->sender, data, length, wire->data);
    } else if (choice < 22) {
        uint8_t update[] = {SSL3_MT_KEY_UPDATE, 0, 0, 1, next_byte(script) / 120, 4};
        bool runs_on = next_byte(script) > 240;
        forge_message(comparison, update, 5 + runs_on, script, wire);
        comparison->bad_ticket_possible |= runs_on;
        forge_next_keys(keys, comparison->sender.suite);
    } else if (choice < 26) {
        bool cut_short = next_byte(script) > 240;
        forge_message(comparison, ticket, sizeof ticket - cut_short, script, wire);
        comparison->bad_ticket_possible |= cut_short;
    } else if (choice < 29) {
        static const uint8_t alerts[] = {0, 0, 90, 90, 90, 40};
        uint8_t alert[] = {1 + next_byte(script) / 120, alerts[next_byte(script) % 6], 0};
        forge_record(keys, SSL3_RT_ALERT, alert, choice < 28 ? 2 : length % 4, 0, wire);
    } else if (choice < 31) {
        uint8_t type = choice == 29 ? 20 + next_byte(script) % 4 : next_byte(script);
        length %= 24;
        for (size_t i = 0; i < length; i++)
            data[i] = next_byte(script);
        forge_record(keys, type, data, length, 0, wire);
        comparison->last_was_alert = type == SSL3_RT_ALERT || type == 0;
        comparison->bad_ticket_possible |= type == SSL3_RT_HANDSHAKE || type == 0;
    } else {
        forge_record(keys, SSL3_RT_APPLICATION_DATA, data, length, 0, wire);
        size_t at = next_byte(script) % wire->length;
        wire->data[at == 3 || at == 4 ? 5 : at] ^= 1U << next_byte(script) % 8;
    }
}

static enum record_status read_reference(SSL *ssl, const struct buffer *wire, struct buffer *data)
{
    static uint8_t piece[RECORD_MOST_PLAINTEXT];
    REQUIRE(BIO_write(SSL_get_rbio(ssl), wire->data, (int)wire->length) == (int)wire->length);
    int result;
    while ((result = SSL_read(ssl, piece, sizeof piece)) > 0)
        REQUIRE(buffer_append(data, piece, (size_t)result));
    int kind = SSL_get_error(ssl, result);
    if (kind == SSL_ERROR_WANT_READ)
        return RECORD_OK;
    return kind == SSL_ERROR_ZERO_RETURN ? RECORD_CLOSED : RECORD_FAULT;
}

/* In two parts, to cross a record's boundary anywhere. */
static enum record_status read_ours(struct record_layer *layer, const struct buffer *wire,
                                    size_t cut, struct buffer *data, struct record_fault *fault)
{
    uint8_t *output = OPENSSL_malloc(wire->length);
    size_t consumed = 0;
    size_t produced = 0;
    REQUIRE(output);
    enum record_status status =
        record_open(layer, wire->data, cut, &consumed, output, &produced, fault);
    if (status == RECORD_OK)
        status = record_open(layer, wire->data, wire->length, &consumed, output, &produced, fault);
    REQUIRE(buffer_append(data, output, produced));
    OPENSSL_free(output);
    return status == RECORD_PEER_ALERT ? RECORD_FAULT : status;
}

/* Where the two readers are meant to differ. */
static bool differs_by_design(const struct comparison *comparison, const char *our_cause)
{
    int reason = ERR_GET_REASON(ERR_peek_error());
    /* Each has its own bounds on records without data. */
    if (strstr(our_cause, "too many") || reason == SSL_R_TOO_MANY_WARNING_ALERTS)
        return true;
    /* RFC 8446, section 5.4, forbids these; BoringSSL counts them as empty records. */
    if (strstr(our_cause, "empty handshake"))
        return true;
    /* Section 5.1 forbids any record inside a handshake message; BoringSSL allows an alert. */
    if (strstr(our_cause, "inside") && comparison->last_was_alert)
        return true;
    /* We pass over a ticket's body, and BoringSSL parses it. */
    return comparison->bad_ticket_possible && !comparison->ours.is_server &&
           (reason == SSL_R_DECODE_ERROR || reason == SSL_R_PARSE_TLSEXT);
}

enum record_status compare_with_ssl_read(const uint8_t *bytes, size_t length)
{
    CBS script;
    CBS_init(&script, bytes, length);
    struct comparison comparison = {0};
    start(&comparison, next_byte(&script) % 2);

    struct buffer our_data = {0};
    struct buffer their_data = {0};
    struct record_fault fault = {.cause = ""};
    enum record_status ours = RECORD_OK;
    enum record_status theirs = RECORD_OK;
    /* We refuse a bad handshake message at its header, and BoringSSL at its end. So the last step
     * is always good data, which must get through both or neither. */
    bool last = false;
    for (int step = 0; !last; step++) {
        struct buffer wire = {0};
        last =
            step == MOST_STEPS || CBS_len(&script) == 0 || ours != RECORD_OK || theirs != RECORD_OK;
        if (last)
            forge_record(&comparison.sender.write, SSL3_RT_APPLICATION_DATA, "end", 3, 0, &wire);
        else
            forge_step(&comparison, &script, &wire);
        if (theirs == RECORD_OK)
            theirs = read_reference(comparison.reference, &wire, &their_data);
        if (ours == RECORD_OK)
            ours = read_ours(&comparison.ours, &wire, next_byte(&script) % wire.length, &our_data,
                             &fault);
        buffer_free(&wire);
    }
    bool same = ours == theirs && our_data.length == their_data.length &&
                CRYPTO_memcmp(our_data.data, their_data.data, our_data.length) == 0;
    if (!same && !differs_by_design(&comparison, fault.cause)) {
        fprintf(stderr, "ours: status %d after %zu bytes (%s); SSL_read: %d after %zu\n", ours,
                our_data.length, fault.cause, theirs, their_data.length);
        ERR_print_errors_fp(stderr);
        REQUIRE(same);
    }
    ERR_clear_error();
    buffer_free(&our_data);
    buffer_free(&their_data);
    SSL_free(comparison.reference);
    record_layer_wipe(&comparison.ours);
    record_layer_wipe(&comparison.sender);
    return ours;
}
