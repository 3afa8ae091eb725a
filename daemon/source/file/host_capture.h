/* Which of the host's own TCP is captured under a file. The rules are written from this, and
 * `explain` asks it, so the two agree. No I/O. */
#pragma once

#include "mesh/mesh_change.h"
#include "settings/settings.h"
#include "source/file/host_place.h"

/* Starts zeroed, and then captures nothing. */
struct host_capture {
    struct cidr
        *destinations; /* meshRanges, outboundRanges, and the addresses of workloads and services */
    size_t destination_count;
    struct port_set inbound; /* where arriving plaintext goes to the policies */
    struct port_set exempt;
    bool has_policies; /* that are enforced on the host */
};

/* For the workload `host`, one of the records of `mesh`. Fails if a policy that applies to it
 * restricts an exempt port. Free `out` whatever the result. */
bool host_capture_plan(const struct host_place *place, const struct workload *host,
                       const struct mesh_change *mesh, const struct settings *options,
                       struct host_capture *out, struct error *error);
/* The same check, for a host that need not be this one. With no plan, it only says whether
 * plaintext that arrives for `port` meets the policies. */
bool host_capture_judges(const struct host_place *place, const struct workload *host,
                         const struct mesh_change *mesh, const struct settings *options,
                         uint16_t port, bool *judges, struct error *error);
void host_capture_free(struct host_capture *capture);

/* Whether the daemon itself listens there, for other machines. */
bool host_port_is_daemons(const struct settings *options, uint16_t port);

/* Whether a connection that the host opens goes to the proxy. One to an address of the host itself
 * never does, which is the caller's to check. */
bool host_captures_leaving(const struct host_capture *capture, const struct address *destination);
/* Whether plaintext from another machine goes to the proxy. If not, no policy judges it. */
bool host_captures_arriving(const struct host_capture *capture, uint16_t port);
