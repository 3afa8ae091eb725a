/* One request to Istio's CA: from an identity to a credential with a new key. */
#pragma once

#include "grpc/grpc.h"
#include "identity/credential.h"

/* Embed one in the object that it serves. */
struct ca_call {
    /* Runs once, unless cancelled, and never inside ca_call_start. `credential` is lent; if it is
     * NULL, `error` says why. */
    void (*done)(struct ca_call *call, const struct credential *credential,
                 const struct error *error);
    const char *identity;
    bool impersonates; /* else the CA certifies the owner of our token, whatever is asked for */
    bool takes_any_identity;   /* in the answer */
    struct grpc_call *running; /* NULL between calls */
    EVP_PKEY *key;
};

/* The first four members are set. False when out of memory. */
bool ca_call_start(struct ca_call *call, struct grpc_channel *channel);
/* Harmless between calls. */
void ca_call_cancel(struct ca_call *call);
