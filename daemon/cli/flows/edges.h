/* Who talks to whom: flows summed up by their workloads, port and path. Memory follows the number
 * of edges, and the result does not depend on the order of the flows. No I/O. */
#pragma once

#include "base/arena.h"
#include "base/error.h"
#include "base/hash_index.h"
#include "cli/flows/flow_record.h"

enum {
    EDGES_MOST = 250000,
    EDGE_MOST_ADDRESSES = 4,
    EDGE_NAME_SIZE = 256,
    EDGE_HINT_SIZE = 128,
};

struct edge_end {
    const char *namespace;
    /* Without a pod's random part. A destination that is no workload has its service's hostname or
     * its address here. All sources that have neither a name nor an identity are one, with "". */
    const char *name;
    const char *identity;
};

/* What the proxies at one end have logged. */
struct edge_tally {
    uint64_t opened;
    uint64_t ended[OUTCOME_COUNT];
    uint64_t bytes;
    bool was[OUTCOME_COUNT];
    char latest[OUTCOME_DENIED + 1][sizeof "2026-01-01T00:00:00.000000Z"];
};

struct edge {
    struct edge_end source;
    struct edge_end destination;
    const char *via; /* the identity of the waypoint or gateway, or "" */
    enum flow_path path;
    uint16_t port;
    bool is_port_of_service;
    bool is_from_waypoint;    /* the second leg of others' connections */
    char app[EDGE_HINT_SIZE]; /* of the destination; these three are "" if no line has said */
    char service[EDGE_HINT_SIZE];
    char dry_run_policy[EDGE_HINT_SIZE]; /* that would have denied it */
    struct ip destination_ip;
    struct ip
        source_ips[EDGE_MOST_ADDRESSES + 1]; /* the lowest; one more shows that there are more */
    size_t source_ip_count;
    struct edge_tally tallies[2]; /* by flow_record.inbound */
    char key[];
};

/* Starts zeroed. */
struct edges {
    bool keeps_addresses; /* the caller's to set: each source address makes an edge of its own */
    struct edge **list;   /* after edges_finish, in a stable order */
    size_t count;
    uint64_t lost;   /* events that a watcher did not get */
    uint64_t broken; /* lines that could not be read */
    struct hash_index index;
    struct arena arena;
};

/* Fails past EDGES_MOST, and when out of memory. */
bool edges_add(struct edges *edges, const struct flow_record *record, struct error *error);
bool edges_finish(struct edges *edges, struct error *error);
void edges_free(struct edges *edges);

/* As the server saw it, if that is known. Of carried and denied, the later counts. */
enum flow_outcome edge_outcome(const struct edge *edge);
uint64_t edge_connections(const struct edge *edge, enum flow_outcome outcome);
uint64_t edge_bytes(const struct edge *edge);
/* Whether a proxy at the destination judges it, rather than a waypoint or nobody. */
bool edge_meets_policies(const struct edge *edge);
/* The label that the destination most likely has as its "app". */
void edge_guess_app(const struct edge *edge, char out[EDGE_NAME_SIZE]);

/* For people, as NAMESPACE/NAME. */
struct edge_title {
    char text[2 * EDGE_NAME_SIZE];
};
struct edge_title edge_source_title(const struct edge *edge);
struct edge_title edge_destination_title(const struct edge *edge);
