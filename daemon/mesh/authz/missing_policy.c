#include "mesh/authz/missing_policy.h"

/* No Kubernetes name has an underscore, so no AuthorizationPolicy can pass for one of these. */
#define CONVERTED_PREFIX "/converted_peer_authentication_"
#define STATIC_STRICT "/istio_converted_static_strict"

bool policy_is_missing(const struct mesh *mesh, const struct listed_policy *listed)
{
    return !mesh_find_record(mesh, RECORD_POLICY, ORIGIN_XDS, listed->key) &&
           !mesh_find_record(mesh, RECORD_POLICY, ORIGIN_LOCAL, listed->key);
}

int64_t policy_due_ms(const struct mesh *mesh, const struct listed_policy *listed)
{
    const struct mesh_options *options = mesh_options(mesh);
    return options->has_control_plane ? listed->since_ms + options->policy_wait_ms : 0;
}

int64_t policy_grace_ends_ms(const struct mesh *mesh, const struct listed_policy *listed)
{
    return MIN(listed->since_ms + POLICY_GRACE_MS, policy_due_ms(mesh, listed));
}

/* The name of the PeerAuthentication with port-level modes that the key stands for, or NULL. */
static const char *converted_from(const char *key)
{
    const char *slash = key + strcspn(key, "/");
    size_t length = strlen(CONVERTED_PREFIX);
    return strncmp(slash, CONVERTED_PREFIX, length) == 0 ? slash + length : NULL;
}

bool policy_denies_only_plaintext(const char *key)
{
    return converted_from(key) || strcmp(key + strcspn(key, "/"), STATIC_STRICT) == 0;
}

void missing_policy_cause(const char *key, struct error *out)
{
    error_set(out, "the listed policy %.200s has not arrived, so %s", key,
              policy_denies_only_plaintext(key) ? "plaintext is refused on every port"
                                                : "new connections are refused");
}

/* istiod decides in one place whether a workload lists the policy, and in another whether to make
 * it. They disagree when the mesh is STRICT and the namespace names no mode. */
void missing_policy_cure(const struct mesh *mesh, const char *key, struct error *out)
{
    const char *name = converted_from(key);
    if (name)
        error_set(out,
                  "istiod can leave out the port-level modes of the PeerAuthentication %.100s "
                  "when only the mesh is STRICT. Give the namespace %.*s a PeerAuthentication "
                  "with no selector and the mode STRICT",
                  name, (int)MIN(strcspn(key, "/"), 100), key);
    else if (mesh_options(mesh)->has_control_plane)
        error_set(out, "Look for a refused policy or a broken stream in the log's target xds, "
                       "and in istiod's log");
    else
        error_set(out, "Define the policy, or take it out of the workload's authorizationPolicies");
}

void missing_policy_describe(const struct mesh *mesh, const char *key, struct error *out)
{
    struct error cause;
    struct error cure;
    missing_policy_cause(key, &cause);
    missing_policy_cure(mesh, key, &cure);
    error_set(out, "%s. %s", cause.text, cure.text);
}
