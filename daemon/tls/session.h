/* The inside of a tls_session, for the files of this folder. */
#pragma once

#include "tls/record.h"
#include "tls/tls_session.h"
#include "tls/verify.h"

enum session_phase {
    SESSION_HANDSHAKE, /* the engine runs it */
    SESSION_RECORDS,   /* TLS 1.3: the engine is gone, and `records` has the keys */
    SESSION_TLS12,     /* the engine stays */
};

enum session_ending {
    ENDING_NONE,
    ENDING_ALERT_DUE, /* `alert` is sealed when output is next taken, after all earlier records */
    ENDING_DONE,      /* nothing more is sealed */
};

struct tls_session {
    enum session_phase phase;
    enum path_purpose peer_role;
    enum tls_status status; /* of the reading side; once not TLS_OK, it stays */
    enum session_ending ending;
    uint8_t alert;
    enum reason reason;
    char *cause;
    struct engine *engine;
    struct buffer output; /* records that tls_take_output has yet to take */
    struct verified_peer peer;
    struct chain_digest own_chain; /* that we showed; zeros if a predecessor did not say */
    int64_t expiry_ms;
    struct record_layer records;
};

/* The first cause wins. */
void session_fail(struct tls_session *session, enum reason reason, const char *format, ...)
    PRINTF_LIKE(3, 4);
void session_fail_by_alert(struct tls_session *session, uint8_t alert);
