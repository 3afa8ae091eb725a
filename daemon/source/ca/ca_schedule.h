/* When certificates are renewed, retried and put to use. Pure functions; times are by the wall
 * clock, as certificates' are. */
#pragma once

#include "base/prelude.h"

struct cert_times {
    int64_t start_ms;
    int64_t expiry_ms;
};

/* For a certificate put to use at `now_ms`: about halfway through its life. Istio backdates
 * certificates, so halfway may be past already; a quarter of what is left is always waited. */
int64_t ca_renew_at_ms(struct cert_times times, int64_t now_ms, uint64_t dice);

/* After `failures` in a row, 1 or more. `expiry_ms` is that of the certificate in use, or 0. */
int64_t ca_retry_delay_ms(unsigned failures, int64_t expiry_ms, int64_t now_ms, uint64_t dice);

enum ca_verdict {
    CA_USE,
    CA_HOLD,   /* not valid yet, and the one in use lasts until it is */
    CA_REFUSE, /* expired, or valid only after the one in use runs out */
};

/* What to do with a new certificate. `expiry_ms` is that of the one in use, or 0. */
enum ca_verdict ca_judge(struct cert_times fresh, int64_t expiry_ms, int64_t now_ms);
