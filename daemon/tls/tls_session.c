#include "tls/engine.h"

#include <openssl/ssl.h>

static struct tls_session *session_new(const struct credential *credential,
                                       const struct expected_peer *expected)
{
    struct tls_session *session = calloc(1, sizeof *session);
    if (!session)
        return NULL;
    session->output.is_shared = true;
    session->peer_role = expected ? PATH_FOR_SERVER : PATH_FOR_CLIENT;
    session->own_chain = credential_digest(credential);
    if (engine_start(session, credential, expected))
        return session;
    tls_free(session);
    return NULL;
}

struct tls_session *tls_client_new(const struct credential *credential,
                                   const struct expected_peer *expected)
{
    return session_new(credential, expected);
}

struct tls_session *tls_server_new(const struct credential *credential)
{
    return session_new(credential, NULL);
}

void tls_free(struct tls_session *session)
{
    if (!session)
        return;
    engine_free(session->engine);
    record_layer_wipe(&session->records);
    verified_peer_free(&session->peer);
    buffer_free(&session->output);
    free(session->cause);
    free(session);
}

void tls_fail(struct tls_session *session, enum reason reason, const char *format, ...)
{
    if (session->status == TLS_FAILED)
        return;
    session->status = TLS_FAILED;
    session->ending = ENDING_DONE;
    session->reason = reason;
    struct error cause;
    FORMAT_INTO(cause.text, format);
    session->cause = strdup(cause.text);
}

static const char *explain_alert(uint8_t alert)
{
    switch (alert) {
    case SSL_AD_UNKNOWN_CA:
        return "the peer does not trust the root of our certificate";
    case SSL_AD_CERTIFICATE_EXPIRED:
        return "by the peer's clock our certificate has expired or is not valid yet";
    case SSL_AD_CERTIFICATE_REVOKED:
        return "the peer holds our certificate to be revoked";
    case SSL_AD_BAD_CERTIFICATE:
    case SSL_AD_UNSUPPORTED_CERTIFICATE:
    case SSL_AD_CERTIFICATE_UNKNOWN:
    case SSL_AD_ACCESS_DENIED:
        return "the peer refused our certificate or identity; its log says why";
    case SSL_AD_PROTOCOL_VERSION:
        return "the peer has no TLS version in common with us; compare TLS12_ENABLED and "
               "COMPLIANCE_POLICY";
    default:
        return "the peer ended the connection";
    }
}

void tls_fail_by_alert(struct tls_session *session, uint8_t alert)
{
    tls_fail(session, REASON_TLS, "%s (TLS alert %u, %s)", explain_alert(alert), alert,
             SSL_alert_desc_string_long(alert));
}

static void open_records(struct tls_session *session, const uint8_t *input, size_t length,
                         size_t *consumed, uint8_t *output, size_t *produced)
{
    struct record_fault fault;
    bool may_alert = session->ending != ENDING_DONE;
    switch (record_open(&session->records, input, length, consumed, output, produced, &fault)) {
    case RECORD_OK:
        break;
    case RECORD_CLOSED:
        session->status = TLS_CLOSED;
        break;
    case RECORD_PEER_ALERT:
        tls_fail_by_alert(session, fault.alert);
        break;
    case RECORD_FAULT:
        tls_fail(session, REASON_TLS, "TLS failed: the peer sent %s", fault.cause);
        session->ending = may_alert ? ENDING_ALERT_DUE : ENDING_DONE;
        session->alert = fault.alert;
        break;
    }
}

enum tls_status tls_open(struct tls_session *session, const uint8_t *input, size_t length,
                         size_t *consumed, uint8_t *output, size_t *produced)
{
    *consumed = 0;
    *produced = 0;
    if (session->engine && length > 0)
        engine_open(session, input, length, consumed, output, produced);
    if (session->phase == TLS_PHASE_RECORDS && session->status == TLS_OK)
        open_records(session, input, length, consumed, output, produced);
    return session->status;
}

size_t tls_seal(struct tls_session *session, const uint8_t *input, size_t length, uint8_t *output)
{
    if (!tls_established(session) || session->ending != ENDING_NONE || session->output.length > 0)
        return 0;
    size_t written = session->phase == TLS_PHASE_RECORDS
                         ? record_seal(&session->records, input, length, output)
                         : engine_seal(session, input, length, output);
    if (written == 0 && length > 0)
        tls_fail(session, REASON_TLS, "TLS failed: a record could not be sealed");
    return written;
}

bool tls_take_output(struct tls_session *session, struct queue *wire)
{
    bool ok = !session->output.failed;
    if (session->output.data) {
        ok = ok && queue_append_shared(wire, session->output.data, session->output.length);
        buffer_free(&session->output);
    }
    if (ok && session->ending == ENDING_ALERT_DUE) {
        uint8_t record[RECORD_ALERT_SIZE];
        session->ending = ENDING_DONE;
        ok = record_seal_alert(&session->records, session->alert, record) &&
             queue_append_shared(wire, record, sizeof record);
    }
    if (!ok)
        tls_fail(session, REASON_TLS, "TLS failed: out of memory");
    return ok;
}

void tls_shutdown(struct tls_session *session)
{
    if (session->ending != ENDING_NONE)
        return;
    session->ending = session->phase == TLS_PHASE_RECORDS ? ENDING_ALERT_DUE : ENDING_DONE;
    session->alert = SSL_AD_CLOSE_NOTIFY;
    if (session->phase == TLS_PHASE_TLS12)
        engine_shutdown(session->engine);
}

bool tls_established(const struct tls_session *session)
{
    return session->phase != TLS_PHASE_HANDSHAKE;
}

enum reason tls_failure(const struct tls_session *session, struct error *error)
{
    error_set(error, "%s", session->cause ? session->cause : "TLS failed");
    return session->status == TLS_FAILED ? session->reason : REASON_TLS;
}

enum tls_standing tls_review(struct tls_session *session, const struct credential *present,
                             struct error *error)
{
    if (!present && !session->peer.is_inherited)
        return TLS_CURRENT; /* its workload is leaving, and no root has been withdrawn */
    if (!present) {
        error_set(error, "the pod has no certificate, and so no roots");
        return TLS_DISTRUSTED;
    }
    if (!tls_established(session))
        return credential_equal(engine_credential(session->engine), present) ? TLS_CURRENT
                                                                             : TLS_OUTDATED;
    if (!verified_peer_is_trusted(&session->peer, present, tls_options.extra_trust_domains,
                                  session->peer_role, error))
        return verified_peer_lost_its_bundle(&session->peer, present) ? TLS_WITHDRAWN
                                                                      : TLS_DISTRUSTED;
    session->expiry_ms = MIN(session->expiry_ms, session->peer.expiry_ms); /* its path may be new */
    struct chain_digest digest = credential_digest(present);
    return memcmp(&digest, &session->own_chain, sizeof digest) == 0 ? TLS_CURRENT : TLS_OUTDATED;
}

const char *tls_peer_identity(const struct tls_session *session)
{
    return session->peer.identity;
}

bool tls_peer_is(const struct tls_session *session, const struct expected_peer *expected)
{
    return verified_peer_is(&session->peer, expected);
}

int64_t tls_expiry_ms(const struct tls_session *session)
{
    return session->expiry_ms;
}

bool tls_peer_revoked(const struct tls_session *session)
{
    return verified_peer_revoked(&session->peer);
}

const char *tls_cipher_name(const struct tls_session *session)
{
    return session->engine ? engine_cipher_name(session->engine) : session->records.suite->name;
}
