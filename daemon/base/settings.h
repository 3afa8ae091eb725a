/* The daemon's settings. One table feeds the environment, the file, --help and the reference. */
#pragma once

#include "base/error.h"

#include <stdint.h>

enum tristate {
    TRISTATE_AUTO,
    TRISTATE_ON,
    TRISTATE_OFF
};

/* Text is never NULL: unset is "". Comments give the defaults. */
struct settings {
    /* Where the proxy runs. */
    const char *network;
    const char *node_name;
    const char *cluster_id;     /* Kubernetes */
    const char *cluster_domain; /* cluster.local */
    const char *trust_domain;   /* cluster.local */
    uint32_t workers;           /* at least 1 once loaded */
    int64_t drain_deadline_ms;  /* 5 s */

    /* Capture. */
    bool proxy_enabled;            /* true */
    bool ipv6_enabled;             /* true */
    bool port_reuse;               /* true */
    uint32_t packet_mark;          /* 1337; 0 sets none */
    enum tristate original_source; /* auto */
    bool localhost_app_tunnel;     /* true */
    bool socks5_enabled;           /* false */
    bool dns_enabled;              /* true in ztunnel's environment, false with a file */
    const char *dns_address;       /* localhost:15053 */
    const char *preferred_service_namespace;

    /* Tunnels. */
    bool response_baggage;         /* true */
    uint32_t pool_max_streams;     /* 100 */
    int64_t pool_idle_timeout_ms;  /* 5 min */
    uint32_t max_inbound_streams;  /* 200 */
    uint32_t stream_window_bytes;  /* 4 MiB; the most that a stream's window grows to */
    uint32_t tunnel_window_bytes;  /* 16 MiB */
    uint32_t frame_bytes;          /* 1 MiB; 16384 to 16777215 */
    int64_t ping_interval_ms;      /* 10 s */
    int64_t ping_timeout_ms;       /* 20 s */
    int64_t connect_timeout_ms;    /* 10 s */
    int64_t handshake_timeout_ms;  /* 10 s, for TLS and the HTTP/2 preface */
    int64_t response_timeout_ms;   /* 20 s, for the answer to a CONNECT */
    int64_t workload_wait_ms;      /* 5 s, for a pod's record, certificate and listed policies */
    int64_t pod_flush_deadline_ms; /* 5 s, for closed flows of a deleted pod */

    /* TCP. */
    bool keepalive_enabled;        /* true */
    int64_t keepalive_time_ms;     /* 180 s */
    int64_t keepalive_interval_ms; /* 180 s */
    uint32_t keepalive_retries;    /* 9 */
    bool user_timeout_enabled;     /* false */

    /* Logs. */
    const char *log_filter; /* info */
    bool log_json;          /* false */
    bool authz_log_info;    /* false: policy decisions are logged at debug */
};

/* Holds the defaults from the start. Loaded before any thread begins, and constant from then on. */
extern struct settings settings;
