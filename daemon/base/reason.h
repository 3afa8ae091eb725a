/* Why a flow or a tunnel ended. One value drives the log, the metrics and the CONNECT status. */
#pragma once

enum reason {
    REASON_NONE,           /* a clean close */
    REASON_BAD_REQUEST,    /* a malformed CONNECT, or an authority that is not this pod's */
    REASON_NOT_READY,      /* the pod's workload record or a policy did not come in time */
    REASON_NO_CERTIFICATE, /* the pod's certificate is missing or expired */
    REASON_NO_ROUTE,       /* no endpoint, unknown waypoint, illegal port and the like */
    REASON_DENIED,         /* by a policy here, or by the peer's (401) */
    REASON_CONNECT_FAILED, /* a TCP dial failed */
    REASON_TUNNEL_BLOCKED, /* a dial to an HBONE port got no answer */
    REASON_TLS,            /* the handshake or a record failed */
    REASON_WRONG_IDENTITY, /* a valid certificate, for someone else */
    REASON_REVOKED,        /* a revocation list names the peer's chain, or its bundle is gone */
    REASON_HTTP2,          /* the peer broke the protocol or one of our limits */
    REASON_REFUSED_STREAM, /* the peer did not process the CONNECT, so a retry is safe */
    REASON_BAD_STATUS,     /* the CONNECT got a status other than 2xx and 401 */
    REASON_TIMEOUT,        /* no CONNECT response, or no answer to a ping */
    REASON_RESET,          /* an application or the peer aborted */
    REASON_TUNNEL_LOST,    /* the tunnel closed under the flow */
    REASON_OVERLOADED,     /* out of memory or descriptors, or past a budget */
    REASON_STOPPED,        /* the pod was removed, or the drain deadline passed */
};
