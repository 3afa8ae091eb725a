/* A local pod: its namespace, its identity and the sockets that listen in it. */
#pragma once

#include "io/socket.h"
#include "io/worker.h"
#include "mesh/records.h"

#include <stdatomic.h>

/* The numbers are part of the hand-over. */
enum pod_listener {
    LISTENER_OUTBOUND,
    LISTENER_PLAINTEXT,
    LISTENER_HBONE,
    LISTENER_SOCKS5,
    LISTENER_DNS_UDP_V4,
    LISTENER_DNS_TCP_V4,
    LISTENER_DNS_UDP_V6,
    LISTENER_DNS_TCP_V6,
    LISTENER_COUNT,
};

/* What a source knows about a pod. A pod made from it has its own text and descriptors. */
struct pod_spec {
    const char *uid;
    const char *name;
    const char *namespace;
    const char *service_account;
    /* The pod's key in the certificate store. NULL leaves it to pod_certificate_key. */
    const char *certificate_key;
    /* The pod's network namespace, or -1 for the daemon's own. */
    int namespace_fd;
    /* The daemon's own pod: HBONE only, with no mark, and the client's address is not kept. */
    bool is_self;
    /* Those that another daemon has lent, to be used in place of new ones; 0 for none. */
    int listeners[LISTENER_COUNT];
};

/* Asks the daemon that this one follows, if any, to fill in spec->listeners. Without `done`, it
 * waits for the answer, which only a start may do. With it, a result of true says that
 * `done` will run later, and `spec` must last until then. One request at a time. */
typedef bool pod_lender(struct pod_spec *spec, void (*done)(void));
/* Closes the listeners that were lent. */
void pod_spec_close(struct pod_spec *spec);

/* Constant once made, but for the atomics and what concerns its listeners. Text fields are names.
 */
struct pod {
    const char *uid;
    const char *name;
    const char *namespace;
    const char *service_account;
    const char *certificate_key;
    bool is_self;
    bool has_namespace;    /* of its own, apart from the daemon's */
    bool is_copy;          /* a carrier's, of one that the keeper has */
    bool shares_listeners; /* they were borrowed or lent, so another daemon may accept on them */
    bool keeps_source;     /* dial applications from the client's address */
    struct place place;
    int listeners[LISTENER_COUNT]; /* -1 if absent. Once the pod is served, its home owns these */
    struct worker *home;           /* accepts for the pod; NULL in the keeper */
    atomic_bool removed;
    int64_t lingers_until_ms; /* in the store, once it is removed */
    atomic_uint references;
    TAILQ_ENTRY(pod) stored;
};

/* For listings, which also show pods that are still a spec. */
#define POD_NAMES(pod)                                                                             \
    ((struct pod_spec){(pod)->uid, (pod)->name, (pod)->namespace,                                  \
                       .service_account = (pod)->service_account})

/* Opens the pod's listeners. NULL, with the port and the cause, if one cannot be opened. */
struct pod *pod_new(const struct pod_spec *spec, struct error *error);
/* A carrier's pod, from the text, flags, number and listeners in `original`. Unless memory runs
 * out, it takes the listeners over. */
struct pod *pod_new_copy(const struct pod *original);
/* Whether `spec` describes this very pod, in the same namespace. */
bool pod_matches(const struct pod *pod, const struct pod_spec *spec);
/* Before any pod is made. By default, pods of one identity share a certificate. */
void pods_have_own_certificates(void);
bool pods_share_certificates(void);
/* The pod's key in the certificate store. NULL if that depends on its record, which is NULL. */
const char *pod_certificate_key(const struct pod *pod, const struct workload *record);
void pod_close_listeners(struct pod *pod);
struct pod *pod_ref(struct pod *pod);
void pod_unref(struct pod *pod);
