/* What is known about a flow: the input of the access log, the metrics and the flow listings. */
#pragma once

#include "mesh/route/route.h"

/* The flow owns the references. Any pointer may be NULL, and a port of 0 marks an unknown address.
 */
struct flow_facts {
    bool inbound;
    enum route_protocol protocol : 8; /* anything but ROUTE_TCP is mutual TLS */
    struct address source;
    struct address application; /* inbound: the client's, if its tunnel has the other family */
    struct address original;    /* what the client dialled */
    struct address actual;    /* outbound: the next hop. Inbound: the address that it arrived at */
    struct address authority; /* of the CONNECT */
    uint16_t target_port;     /* inbound: the application's, which policies judge */
    const char *authority_hostname; /* a name; stands in place of authority.ip */
    const struct workload *source_workload;
    const struct workload *destination_workload;
    const struct service *service;
    const char *peer_identity;  /* a name: the other end of the tunnel, as verified or expected */
    const char *policy;         /* a name: the one that allowed or denied it here */
    const char *dry_run_denier; /* a name: the dry-run policy that would deny it */
    int64_t start_ms;           /* by the monotonic clock */
};

/* From the local pod's view. */
struct byte_counts {
    uint64_t sent;
    uint64_t received;
};

/* Names, or NULL if unknown. The source has one only under mutual TLS. */
const char *flow_facts_source_identity(const struct flow_facts *facts);
const char *flow_facts_destination_identity(const struct flow_facts *facts);
