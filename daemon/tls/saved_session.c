#include "base/arena.h"
#include "base/name.h"
#include "mesh/identity.h"
#include "tls/internal.h"
#include "tls/saved_session.pb-c.h"

static SavedTlsKeys save_keys(const struct record_keys *keys, const struct cipher_suite *suite)
{
    SavedTlsKeys saved = SAVED_TLS_KEYS__INIT;
    saved.secret = (ProtobufCBinaryData){suite->secret_length, (uint8_t *)keys->secret};
    saved.sequence = keys->sequence;
    return saved;
}

bool tls_can_save(const struct tls_session *session)
{
    return session->phase == TLS_PHASE_RECORDS && session->status != TLS_FAILED;
}

bool tls_save(const struct tls_session *session, struct buffer *out)
{
    if (!tls_can_save(session))
        return false;
    const struct record_layer *records = &session->records;
    const struct verified_peer *peer = &session->peer;
    SavedTlsKeys read = save_keys(&records->read, records->suite);
    SavedTlsKeys write = save_keys(&records->write, records->suite);
    SavedTlsSession saved = SAVED_TLS_SESSION__INIT;
    saved.suite = records->suite->id;
    saved.is_server = records->is_server;
    saved.read = &read;
    saved.write = &write;
    saved.update_owed = records->update_owed;
    saved.fruitless = records->fruitless;
    saved.message_header =
        (ProtobufCBinaryData){RECORD_MESSAGE_HEADER, (uint8_t *)records->message.header};
    saved.message_received = records->message.received;
    saved.unsent = (ProtobufCBinaryData){session->output.length, session->output.data};
    saved.peer_closed = session->status == TLS_CLOSED;
    saved.close_due = session->ending == ENDING_ALERT_DUE;
    saved.close_sent = session->ending == ENDING_DONE;
    /* The format has a list, and an index into it that stays 0. */
    saved.n_peer_identities = 1;
    saved.peer_identities = (char **)&peer->identity;
    saved.expiry_ms = session->expiry_ms;
    saved.peer_is_federated = peer->is_federated;
    saved.compliance_policy = (char *)tls_options.compliance_policy;
    saved.own_chain_digest =
        (ProtobufCBinaryData){sizeof session->own_chain.bytes, (uint8_t *)session->own_chain.bytes};

    saved.n_peer_chain = sk_CRYPTO_BUFFER_num(peer->chain);
    saved.peer_chain = calloc(saved.n_peer_chain, sizeof *saved.peer_chain);
    if (!saved.peer_chain)
        return false;
    for (size_t i = 0; i < saved.n_peer_chain; i++) {
        const CRYPTO_BUFFER *der = sk_CRYPTO_BUFFER_value(peer->chain, i);
        saved.peer_chain[i] =
            (ProtobufCBinaryData){CRYPTO_BUFFER_len(der), (uint8_t *)CRYPTO_BUFFER_data(der)};
    }
    uint8_t *bytes = buffer_extend(out, saved_tls_session__get_packed_size(&saved));
    if (bytes)
        saved_tls_session__pack(&saved, bytes);
    free(saved.peer_chain);
    return bytes;
}

static bool restore_keys(struct record_keys *keys, const struct cipher_suite *suite,
                         const SavedTlsKeys *saved)
{
    return saved && saved->secret.len == suite->secret_length &&
           record_keys_set(keys, suite, saved->secret.data, saved->sequence);
}

static bool restore_records(struct record_layer *records, const SavedTlsSession *saved)
{
    records->suite = saved->suite <= UINT16_MAX ? cipher_suite_find((uint16_t)saved->suite) : NULL;
    if (!records->suite || saved->message_header.len != RECORD_MESSAGE_HEADER)
        return false;
    records->is_server = saved->is_server;
    records->update_owed = saved->update_owed;
    records->fruitless = (uint8_t)MIN(saved->fruitless, UINT8_MAX);
    records->message.received = saved->message_received;
    memcpy(records->message.header, saved->message_header.data, RECORD_MESSAGE_HEADER);
    return record_layer_is_sound(records) &&
           restore_keys(&records->read, records->suite, saved->read) &&
           restore_keys(&records->write, records->suite, saved->write);
}

static bool restore_peer(struct verified_peer *peer, const SavedTlsSession *saved)
{
    peer->is_inherited = true;
    peer->is_federated = saved->peer_is_federated;
    peer->chain = sk_CRYPTO_BUFFER_new_null();
    bool ok = peer->chain && saved->n_peer_chain > 0 &&
              saved->accepted_identity < saved->n_peer_identities;
    for (size_t i = 0; ok && i < saved->n_peer_chain; i++)
        ok = chain_add_bytes(peer->chain, saved->peer_chain[i].data, saved->peer_chain[i].len);
    if (!ok)
        return false;
    /* No policy here could name an identity that only the predecessor takes for one. */
    const char *identity = saved->peer_identities[saved->accepted_identity];
    struct identity_parts parts;
    if (identity_parse(identity, strlen(identity), &parts))
        peer->identity = name_intern(identity);
    return peer->identity;
}

static bool restore(struct tls_session *session, const SavedTlsSession *saved)
{
    session->phase = TLS_PHASE_RECORDS;
    session->status = saved->peer_closed ? TLS_CLOSED : TLS_OK;
    if (saved->close_sent)
        session->ending = ENDING_DONE;
    else if (saved->close_due)
        session->ending = ENDING_ALERT_DUE; /* alert 0 is close_notify */
    session->expiry_ms = saved->expiry_ms;
    session->peer_role = saved->is_server ? PATH_FOR_CLIENT : PATH_FOR_SERVER;
    /* Without the digest it counts as outdated, and takes no new flows. */
    bool complies = !*tls_options.compliance_policy ||
                    strcmp(saved->compliance_policy, tls_options.compliance_policy) == 0;
    if (complies && saved->own_chain_digest.len == sizeof session->own_chain.bytes)
        memcpy(session->own_chain.bytes, saved->own_chain_digest.data, saved->own_chain_digest.len);
    return saved->expiry_ms > 0 && restore_records(&session->records, saved) &&
           restore_peer(&session->peer, saved) &&
           (saved->unsent.len == 0 ||
            buffer_append(&session->output, saved->unsent.data, saved->unsent.len));
}

struct tls_session *tls_restore(const uint8_t *state, size_t length, struct error *error)
{
    struct arena arena = {0}; /* which wipes the secrets */
    const SavedTlsSession *saved = arena_unpack(&arena, &saved_tls_session__descriptor,
                                                (ProtobufCBinaryData){length, (uint8_t *)state});
    struct tls_session *session = calloc(1, sizeof *session);
    if (session)
        session->output.is_shared = true;
    if (!saved || !session || !restore(session, saved)) {
        error_set(error, "the saved TLS session is malformed, or memory ran out");
        tls_free(session);
        session = NULL;
    }
    arena_free(&arena);
    return session;
}
