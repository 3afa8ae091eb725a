/* Divides the series among those that cause them, so that no workload can use up all, and no peer
 * those of the workload that it talks to. The caller locks. */
#pragma once

#include "base/prelude.h"

/* Both are names, which are only compared. */
struct payer {
    const char *workload; /* the identity of the local end, or NULL */
    const char *claimer;  /* that of a peer whose own word the labels rest on, or NULL */
};

enum quota_result {
    QUOTA_TAKEN,
    QUOTA_TOO_MANY_CLAIMS,
    QUOTA_FULL, /* or memory ran out */
};

/* For one more series, beside `count` of at most `most`. */
enum quota_result quota_take(const struct payer *payer, size_t count, size_t most);

void quota_return(const struct payer *payer);
