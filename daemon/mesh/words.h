/* How the mesh's JSON spells its enumerations, for the reader and the dump alike. */
#pragma once

#include "mesh/authz/policy.h"

extern const char *const protocol_words[2];     /* by workload.hbone */
extern const char *const status_words[2];       /* by workload.unhealthy */
extern const char *const network_mode_words[2]; /* by traits.host_network */
extern const char *const workload_type_words[WORKLOAD_JOB + 1];
extern const char *const application_tunnel_words[APPLICATION_TUNNEL_PROXY + 1];

extern const char *const balance_scope_words[SCOPE_NETWORK + 1];
extern const char *const balance_mode_words[BALANCE_PASSTHROUGH + 1];
extern const char *const health_policy_words[2]; /* by balancing.allow_unhealthy */
extern const char *const family_words[FAMILIES_DUAL + 1];
extern const char *const visibility_words[2]; /* by service.namespace_only */

extern const char *const policy_scope_words[POLICY_SELECTOR + 1];
extern const char *const action_words[2]; /* by policy.deny */
extern const char *const text_match_words[TERM_PRESENCE + 1];
/* At 2 * field + negated. */
extern const char *const field_words[2 * FIELD_UNKNOWN];
