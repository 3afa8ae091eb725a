/* The inside of a tls_session, for the files of this folder. */
#pragma once

#include "base/margin.h"
#include "identity/verify.h"
#include "tls/record.h"
#include "tls/tls_context.h"
#include "tls/tls_session.h"

enum tls_phase {
    TLS_PHASE_HANDSHAKE, /* the engine runs it */
    TLS_PHASE_RECORDS,   /* TLS 1.3: the engine is gone, and `records` has the keys */
    TLS_PHASE_TLS12,     /* the engine stays */
};

enum tls_ending {
    ENDING_NONE,
    ENDING_ALERT_DUE, /* `alert` is sealed when output is next taken, after all earlier records */
    ENDING_DONE,      /* nothing more is sealed */
};

struct tls_session {
    enum tls_phase phase;
    enum path_purpose peer_role;
    enum tls_status status; /* of the reading side; once not TLS_OK, it stays */
    enum tls_ending ending;
    uint8_t alert;
    enum reason reason;
    char *cause;
    struct engine *engine;
    struct buffer output; /* records that tls_take_output has yet to take */
    struct record_layer records;
    struct verified_peer peer;
    struct chain_digest own_chain; /* that we showed; zeros if a predecessor did not say */
    int64_t expiry_ms;
};
ASSERT_MARGINS(struct tls_session, records, records);

/* From tls_start. Certificates and verification are set for each connection. */
extern struct tls_options tls_options;
extern SSL_CTX *tls_tunnel_context;

/* The first cause wins. */
void tls_fail(struct tls_session *session, enum reason reason, const char *format, ...)
    PRINTF_LIKE(3, 4);
void tls_fail_by_alert(struct tls_session *session, uint8_t alert);
