/* The data path, as the control thread sees it. */
#pragma once

#include "pod/pod.h"
#include "telemetry/flow_facts.h"

/* From now on, serves the pods in the pod store and follows the mesh and the certificate store.
 * Call after workers_start and before the first pod is added. */
void proxy_start(void);

/* Stops or resumes accepting for every pod; the listeners stay open. Until the first call with
 * true, nothing is accepted on those that are borrowed from a predecessor. */
void proxy_set_accepting(bool accepting);

/* As listeners_replace. False when out of memory, and `fd` is then still the caller's. */
bool proxy_replace_listener(struct pod *pod, enum pod_listener kind, int fd);
/* Closes all listeners and sends GOAWAY. Flows run until they end or the deadline has passed, and
 * are then reset, and the keeper is told. A later call only moves the deadline. */
void proxy_drain(int64_t deadline_ms);

typedef void proxy_flow_visitor(void *context, const struct pod *pod,
                                const struct flow_facts *facts, const struct byte_counts *bytes);
/* Calls `visit` for each flow, on the flow's worker, one worker at a time. Returns when done. */
void proxy_visit_flows(proxy_flow_visitor *visit, void *context);
