#include "telemetry/flow_facts.h"

static const char *identity_of(const struct workload *workload)
{
    return workload && *workload->labels.identity ? workload->labels.identity : NULL;
}

const char *flow_facts_source_identity(const struct flow_facts *facts)
{
    if (facts->protocol == ROUTE_TCP)
        return NULL;
    return facts->inbound ? facts->peer_identity : identity_of(facts->source_workload);
}

const char *flow_facts_destination_identity(const struct flow_facts *facts)
{
    if (!facts->inbound && facts->peer_identity)
        return facts->peer_identity;
    return identity_of(facts->destination_workload);
}
