/* A local pod: its namespace, its identity and the sockets that listen in it. */
#pragma once

#include "io/socket.h"
#include "io/worker.h"

#include <stdatomic.h>

/* What a source knows about a pod. The text is copied. */
struct pod_spec {
    const char *uid;
    const char *name;
    const char *namespace;
    const char *service_account;
    /* The pod's key in the certificate store. NULL means its workload's identity. */
    const char *certificate_key;
    /* The pod's network namespace, which is duplicated; -1 for the daemon's own. */
    int namespace_fd;
    /* The daemon's own pod: HBONE only, with no mark, and the client's address is not kept. */
    bool is_self;
};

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

/* Constant once made, but for the atomics and `listeners`. Text fields are names. */
struct pod {
    const char *uid;
    const char *name;
    const char *namespace;
    const char *service_account;
    const char *certificate_key;
    bool is_self;
    bool is_borrowed;  /* its listeners came from a predecessor, which may still accept on them */
    bool is_lent;      /* a successor has been given its listeners */
    bool is_unserved;  /* its worker had no memory to start on its listeners */
    bool keeps_source; /* dial applications from the client's address */
    struct place place;
    dev_t namespace_device;
    ino_t namespace_inode;
    int listeners[LISTENER_COUNT]; /* -1 if absent. Once the pod is served, its home owns these */
    struct worker *home;           /* accepts for the pod */
    atomic_bool removed;
    atomic_uint references;
    atomic_uint handshakes;           /* inbound, and unfinished */
    TAILQ_ENTRY(pod) stored;          /* the pod store's */
    struct site *sites[WORKERS_MOST]; /* the proxy's: each worker uses its own element */
};

/* While a lender is set, pod_new first asks it for listeners. `listeners` comes filled with -1. */
void pod_set_lender(void (*lender)(const struct pod_spec *spec, int listeners[LISTENER_COUNT]));
/* Opens the pod's listeners. NULL, with the port and the cause, if one cannot be opened. */
struct pod *pod_new(const struct pod_spec *spec, struct error *error);
/* Whether `spec` describes this very pod, in the same namespace. */
bool pod_matches(const struct pod *pod, const struct pod_spec *spec);
void pod_close_listeners(struct pod *pod);
struct pod *pod_ref(struct pod *pod);
void pod_unref(struct pod *pod);
