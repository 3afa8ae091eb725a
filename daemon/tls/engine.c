#include "tls/engine.h"

#include "base/name.h"
#include "identity/revocation.h"

#include <openssl/bn.h>
#include <openssl/err.h>
#include <openssl/ssl.h>

struct traffic_secret {
    uint8_t bytes[CIPHER_MOST_SECRET];
    size_t length;
};

struct engine {
    struct tls_session *session;
    SSL *ssl;
    CBS input; /* the one record that BoringSSL may read, so that it can hold back no other */
    const struct credential *credential;
    uint64_t revocation_generation; /* at which the peer was verified */
    struct traffic_secret client_secret;
    struct traffic_secret server_secret;
    struct expected_peer expected;
    const char *alternatives[];
};

static BIO_METHOD *transport;

static int on_transport_read(BIO *bio, char *out, int most)
{
    struct engine *engine = BIO_get_data(bio);
    size_t length = MIN((size_t)most, CBS_len(&engine->input));
    BIO_clear_retry_flags(bio);
    if (length > 0 && CBS_copy_bytes(&engine->input, (uint8_t *)out, length))
        return (int)length;
    BIO_set_retry_read(bio);
    return -1;
}

static int on_transport_write(BIO *bio, const char *bytes, int length)
{
    struct engine *engine = BIO_get_data(bio);
    BIO_clear_retry_flags(bio);
    return buffer_append(&engine->session->output, bytes, (size_t)length) ? length : -1;
}

static long on_transport_control(UNUSED BIO *bio, int command, UNUSED long number,
                                 UNUSED void *pointer)
{
    return command == BIO_CTRL_FLUSH;
}

static enum ssl_verify_result_t on_verify(SSL *ssl, uint8_t *alert)
{
    struct engine *engine = SSL_get_app_data(ssl);
    struct verify_failure failure;
    engine->revocation_generation = revocation_generation();
    if (verify_peer(SSL_get0_peer_certificates(ssl), engine->credential,
                    SSL_is_server(ssl) ? NULL : &engine->expected, tls_options.extra_trust_domains,
                    &engine->session->peer, &failure))
        return ssl_verify_ok;
    tls_fail(engine->session, failure.reason, "%s", failure.error.text);
    *alert = failure.alert;
    return ssl_verify_invalid;
}

/* BoringSSL's C interface gives out traffic secrets only as key-log lines: "LABEL RANDOM HEX". */
static void on_key_log(const SSL *ssl, const char *line)
{
    static const char client_label[] = "CLIENT_TRAFFIC_SECRET_0 ";
    static const char server_label[] = "SERVER_TRAFFIC_SECRET_0 ";
    struct engine *engine = SSL_get_app_data(ssl);
    struct traffic_secret *secret;
    if (strncmp(line, client_label, strlen(client_label)) == 0)
        secret = &engine->client_secret;
    else if (strncmp(line, server_label, strlen(server_label)) == 0)
        secret = &engine->server_secret;
    else
        return;
    BIGNUM *number = NULL;
    size_t length = (size_t)BN_hex2bn(&number, strrchr(line, ' ') + 1) / 2;
    if (number && length <= sizeof secret->bytes && BN_bn2bin_padded(secret->bytes, length, number))
        secret->length = length;
    BN_clear_free(number);
}

bool engine_prepare(SSL_CTX *context)
{
    SSL_CTX_set_custom_verify(context, SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT,
                              on_verify);
    SSL_CTX_set_keylog_callback(context, on_key_log);
    if (!transport)
        transport = BIO_meth_new(BIO_TYPE_SOURCE_SINK, "session");
    return transport && BIO_meth_set_read(transport, on_transport_read) &&
           BIO_meth_set_write(transport, on_transport_write) &&
           BIO_meth_set_ctrl(transport, on_transport_control);
}

static const char *explain_library_reason(int reason)
{
    switch (reason) {
    case SSL_R_PEER_DID_NOT_RETURN_A_CERTIFICATE:
        return "the peer sent no certificate";
    case SSL_R_UNSUPPORTED_PROTOCOL:
        return *tls_options.compliance_policy
                   ? "the peer has no TLS version that COMPLIANCE_POLICY allows"
                   : "the peer does not speak TLS 1.3; TLS12_ENABLED allows 1.2, and nothing older";
    case SSL_R_HTTP_REQUEST:
    case SSL_R_HTTPS_PROXY_REQUEST:
    case SSL_R_WRONG_VERSION_NUMBER:
        return "the peer does not speak TLS";
    case SSL_R_NO_SHARED_GROUP:
        return "the peer has no key exchange group in common with us; compare COMPLIANCE_POLICY";
    case SSL_R_NO_SHARED_CIPHER:
        return "the peer has no cipher suite in common with us";
    case SSL_R_NO_APPLICATION_PROTOCOL:
        return "the peer's ALPN list lacks h2";
    case SSL_R_PRIVATE_KEY_OPERATION_FAILED:
        return "the keeper did not sign the handshake";
    default:
        return NULL;
    }
}

/* For a call into BoringSSL that returned `result` and did not succeed. */
static void handle_stop(struct engine *engine, int result)
{
    struct tls_session *session = engine->session;
    int kind = SSL_get_error(engine->ssl, result);
    if (kind == SSL_ERROR_WANT_READ)
        return;
    uint32_t code = ERR_peek_error();
    int reason = ERR_GET_LIB(code) == ERR_LIB_SSL ? ERR_GET_REASON(code) : 0;
    const char *explanation = explain_library_reason(reason);
    if (kind == SSL_ERROR_ZERO_RETURN && session->phase == TLS_PHASE_TLS12)
        session->status = TLS_CLOSED;
    else if (kind == SSL_ERROR_ZERO_RETURN)
        tls_fail(session, REASON_TLS, "the peer closed during the TLS handshake");
    else if (reason >= SSL_AD_REASON_OFFSET)
        tls_fail_by_alert(session, (uint8_t)(reason - SSL_AD_REASON_OFFSET));
    else if (explanation)
        tls_fail(session, REASON_TLS, "%s", explanation);
    else
        tls_fail(session, REASON_TLS, "TLS failed: %s",
                 code ? ERR_reason_error_string(code) : "out of memory");
    ERR_clear_error();
}

/* BoringSSL must hold no byte that it has not handled, or our first record would be out of step. */
static bool take_keys(const struct engine *engine, struct record_layer *records)
{
    const SSL *ssl = engine->ssl;
    const struct cipher_suite *suite =
        cipher_suite_find(SSL_CIPHER_get_protocol_id(SSL_get_current_cipher(ssl)));
    records->suite = suite;
    records->is_server = SSL_is_server(ssl);
    const struct traffic_secret *ours =
        records->is_server ? &engine->server_secret : &engine->client_secret;
    const struct traffic_secret *theirs =
        records->is_server ? &engine->client_secret : &engine->server_secret;
    return suite && ours->length == suite->secret_length && theirs->length == ours->length &&
           CBS_len(&engine->input) == 0 && !SSL_has_pending(ssl) &&
           record_keys_set(&records->read, suite, theirs->bytes, SSL_get_read_sequence(ssl)) &&
           record_keys_set(&records->write, suite, ours->bytes, SSL_get_write_sequence(ssl));
}

static void finish_handshake(struct engine *engine)
{
    struct tls_session *session = engine->session;
    if (!session->peer.identity) {
        tls_fail(session, REASON_TLS, "the handshake ended without a verified peer");
        return;
    }
    struct error error;
    if (!tls_check_suite(engine->ssl, &error)) {
        tls_fail(session, REASON_TLS, "%s", error.text);
        return;
    }
    /* Whoever sweeps tunnels after a change of the lists sees only established ones. */
    if (engine->revocation_generation != revocation_generation() &&
        verified_peer_revoked(&session->peer)) {
        tls_fail(session, REASON_REVOKED, "the peer's certificate for %s is revoked",
                 session->peer.identity);
        return;
    }
    session->expiry_ms = MIN(session->peer.expiry_ms, credential_expiry_ms(engine->credential));
    if (SSL_version(engine->ssl) != TLS1_3_VERSION) {
        session->phase = TLS_PHASE_TLS12;
    } else if (take_keys(engine, &session->records)) {
        session->phase = TLS_PHASE_RECORDS;
        session->engine = NULL;
        engine_free(engine);
    } else {
        tls_fail(session, REASON_TLS, "the handshake's traffic keys could not be taken over");
    }
}

/* May free the engine. */
static void advance_handshake(struct engine *engine)
{
    int result = SSL_do_handshake(engine->ssl);
    if (result == 1)
        finish_handshake(engine);
    else
        handle_stop(engine, result);
}

bool engine_start(struct tls_session *session, const struct credential *credential,
                  const struct expected_peer *expected)
{
    size_t count = expected ? expected->alternative_count : 0;
    struct engine *engine = calloc(1, sizeof *engine + count * sizeof engine->alternatives[0]);
    if (!engine)
        return false;
    session->engine = engine;
    engine->session = session;
    engine->credential = credential_ref(credential);
    engine->expected = (struct expected_peer){expected ? name_ref(expected->identity) : NULL,
                                              engine->alternatives, count};
    for (size_t i = 0; i < count; i++)
        engine->alternatives[i] = name_ref(expected->alternatives[i]);

    engine->ssl = SSL_new(tls_tunnel_context);
    BIO *bio = engine->ssl ? BIO_new(transport) : NULL;
    if (!bio)
        return false;
    BIO_set_data(bio, engine);
    BIO_set_init(bio, 1);
    SSL_set_bio(engine->ssl, bio, bio);
    if (!SSL_set_app_data(engine->ssl, engine) || !credential_present(credential, engine->ssl))
        return false;
    if (expected) {
        SSL_set_connect_state(engine->ssl);
        advance_handshake(engine);
    } else {
        SSL_set_accept_state(engine->ssl);
    }
    return session->status == TLS_OK;
}

void engine_free(struct engine *engine)
{
    if (!engine)
        return;
    SSL_free(engine->ssl);
    credential_unref(engine->credential);
    name_unref(engine->expected.identity);
    for (size_t i = 0; i < engine->expected.alternative_count; i++)
        name_unref(engine->alternatives[i]);
    OPENSSL_cleanse(engine, sizeof *engine);
    free(engine);
}

/* The bytes of `rest` to give to BoringSSL next, or 0 to wait. A header that cannot be a record's
 * goes in at once, so that a peer which speaks something else is not waited for. */
static size_t next_feed(const uint8_t *rest, size_t length)
{
    if (length < RECORD_HEADER)
        return 0;
    size_t size = record_size(rest);
    if (rest[1] != SSL3_VERSION_MAJOR || size > TLS_MOST_RECORD)
        return RECORD_HEADER;
    return size <= length ? size : 0;
}

/* An OpenSSL client that refuses our certificate says so in the clear, which BoringSSL reports only
 * as a record of the wrong type. */
static bool is_clear_fatal_alert(const uint8_t *record, size_t size)
{
    return size == RECORD_HEADER + 2 && record[0] == SSL3_RT_ALERT &&
           record[RECORD_HEADER] == SSL3_AL_FATAL;
}

void engine_open(struct tls_session *session, const uint8_t *input, size_t length, size_t *consumed,
                 uint8_t *output, size_t *produced)
{
    while (session->engine && session->status == TLS_OK) {
        struct engine *engine = session->engine;
        const uint8_t *record = input + *consumed;
        size_t size = next_feed(record, length - *consumed);
        if (size == 0)
            return;
        CBS_init(&engine->input, record, size);
        *consumed += size;
        if (session->phase == TLS_PHASE_HANDSHAKE && is_clear_fatal_alert(record, size)) {
            tls_fail_by_alert(session, record[RECORD_HEADER + 1]);
        } else if (session->phase == TLS_PHASE_HANDSHAKE) {
            advance_handshake(engine);
        } else {
            int result = SSL_read(engine->ssl, output + *produced, (int)size);
            if (result > 0)
                *produced += (size_t)result;
            else
                handle_stop(engine, result);
        }
        /* BoringSSL would wait for more after the header of an SSL 2 hello. */
        if (size < record_size(record))
            tls_fail(session, REASON_TLS, "the peer does not speak TLS");
    }
}

size_t engine_seal(struct tls_session *session, const uint8_t *input, size_t length,
                   uint8_t *output)
{
    size_t written = 0;
    for (size_t done = 0; done < length;) {
        int result = SSL_write(session->engine->ssl, input + done,
                               (int)MIN(length - done, TLS_MOST_PLAINTEXT));
        if (result <= 0) {
            handle_stop(session->engine, result);
            return 0;
        }
        done += (size_t)result;
        memcpy(output + written, session->output.data, session->output.length);
        written += session->output.length;
        buffer_drop(&session->output, session->output.length);
    }
    buffer_free(&session->output);
    return written;
}

void engine_shutdown(struct engine *engine)
{
    SSL_shutdown(engine->ssl);
    ERR_clear_error();
}

const struct credential *engine_credential(const struct engine *engine)
{
    return engine->credential;
}

const char *engine_cipher_name(const struct engine *engine)
{
    return SSL_CIPHER_standard_name(SSL_get_current_cipher(engine->ssl));
}
