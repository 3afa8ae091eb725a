/* What gives certificates to workloads that have no files of them. For the control thread only. */
#pragma once

#include "base/prelude.h"

/* An issuer copies what it keeps. */
struct subject {
    const char *key;      /* in the certificate store, which has it already */
    const char *identity; /* a name */
    const char *name;
    const char *namespace;
    const char *service_account;
    const char *pod_uid; /* Kubernetes', or "" */
};

struct issuer {
    /* Keeps the subject's certificate in the store, or else the reason why there is none. */
    void (*want)(const struct subject *subject);
    /* Undoes one `want`. With the last, the key leaves the store. */
    void (*forget)(const char *key);
};
