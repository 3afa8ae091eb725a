#include "mesh/words.h"

const char *const protocol_words[] = {"TCP", "HBONE"};
const char *const status_words[] = {"Healthy", "Unhealthy"};
const char *const network_mode_words[] = {"Standard", "HostNetwork"};
const char *const workload_type_words[] = {"deployment", "cronjob", "pod", "job"};
const char *const application_tunnel_words[] = {NULL, "NONE", "PROXY"};

const char *const balance_scope_words[] = {NULL,   "Region",  "Zone",   "Subzone",
                                           "Node", "Cluster", "Network"};
const char *const balance_mode_words[] = {"Standard", "Strict", "Failover", "Passthrough"};
const char *const health_policy_words[] = {"OnlyHealthy", "AllowAll"};
const char *const family_words[] = {NULL, "IPv4", "IPv6", "Dual"};
const char *const visibility_words[] = {"Public", "Namespace"};

const char *const policy_scope_words[] = {"Global", "Namespace", "WorkloadSelector"};
const char *const action_words[] = {"Allow", "Deny"};
const char *const text_match_words[] = {"Exact", "Prefix", "Suffix", "Presence"};
const char *const field_words[] = {
    "namespaces",       "notNamespaces",       "principals",      "notPrincipals",
    "sourceIps",        "notSourceIps",        "destinationIps",  "notDestinationIps",
    "destinationPorts", "notDestinationPorts", "serviceAccounts", "notServiceAccounts",
};
