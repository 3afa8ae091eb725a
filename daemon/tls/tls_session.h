/* One end of a mutual-TLS connection. It takes and gives bytes, and knows no descriptor. */
#pragma once

#include "base/buffer.h"
#include "base/queue.h"
#include "base/reason.h"
#include "identity/cert_store.h"
#include "mesh/route/route.h"

enum {
    TLS_MOST_PLAINTEXT = 16384,
    TLS_MOST_RECORD = 5 + 16384 + 2048, /* on the wire, in any version */
};

/* The room that tls_seal needs for `length` bytes, with a KeyUpdate before them. */
#define TLS_SEALED_BOUND(length) ((length) + ((length) / TLS_MOST_PLAINTEXT + 3) * 64)

struct tls_session;

/* Both keep what they need of their arguments. NULL when out of memory. A client has its first
 * flight ready for tls_take_output. */
struct tls_session *tls_client_new(const struct credential *credential,
                                   const struct expected_peer *expected);
struct tls_session *tls_server_new(const struct credential *credential);
/* Wipes the keys. Takes NULL. */
void tls_free(struct tls_session *session);

enum tls_status {
    TLS_OK,
    TLS_CLOSED, /* the peer sent close_notify */
    TLS_FAILED, /* see tls_failure; tls_take_output may have an alert */
};

/* Reads the whole records at the front of `input`, handshake and data alike, and writes their
 * application data to `output`, without gaps. `output` has room for `length` bytes and does not
 * overlap `input`. The caller keeps the bytes past `consumed`, always fewer than TLS_MOST_RECORD
 * after TLS_OK, and passes them again with more. `produced` is valid whatever the status. */
enum tls_status tls_open(struct tls_session *session, const uint8_t *input, size_t length,
                         size_t *consumed, uint8_t *output, size_t *produced);
/* Seals all of `input` into `output`, which has TLS_SEALED_BOUND(length) bytes and does not overlap
 * it. Only once established, and after tls_take_output. Returns the bytes written; 0 on failure. */
size_t tls_seal(struct tls_session *session, const uint8_t *input, size_t length, uint8_t *output);
/* Moves handshake flights and alerts to `wire`. Cheap when there are none. False on failure. */
bool tls_take_output(struct tls_session *session, struct queue *wire);
/* Readies a close_notify for tls_take_output. */
void tls_shutdown(struct tls_session *session);

bool tls_established(const struct tls_session *session);
/* After a failure: REASON_TLS, REASON_WRONG_IDENTITY or REASON_REVOKED, and the cause in words. */
enum reason tls_failure(const struct tls_session *session, struct error *error);

enum tls_standing {
    TLS_CURRENT,
    TLS_OUTDATED, /* it rests on a certificate of ours, or is verifying by roots, since replaced */
    TLS_DISTRUSTED, /* a new handshake would refuse the peer */
    TLS_WITHDRAWN,  /* and that is because its trust domain's whole bundle is gone */
};

/* Holds the session against the credential that a new one would get, which is NULL if there is
 * none. The last two set `error`. */
enum tls_standing tls_review(struct tls_session *session, const struct credential *present,
                             struct error *error);

/* The rest is for established sessions. */

/* The identity that verification accepted: a name, which lasts as long as the session. */
const char *tls_peer_identity(const struct tls_session *session);
/* Whether the peer's certificate holds one of the expected identities. */
bool tls_peer_is(const struct tls_session *session, const struct expected_peer *expected);
/* When the first certificate of either end's chain runs out, by the wall clock. */
int64_t tls_expiry_ms(const struct tls_session *session);
/* Whether the present revocation lists name a certificate of the peer's chain. */
bool tls_peer_revoked(const struct tls_session *session);
/* The suite's standard name, as constant text. */
const char *tls_cipher_name(const struct tls_session *session);

/* False for TLS 1.2, and after a failure. */
bool tls_can_save(const struct tls_session *session);
/* Writes all state, secrets included, to the empty buffer `out`. False for TLS 1.2. Afterwards only
 * one of the session and its restored copy may ever seal. */
bool tls_save(const struct tls_session *session, struct buffer *out);
struct tls_session *tls_restore(const uint8_t *state, size_t length, struct error *error);
