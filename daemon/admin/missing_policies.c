#include "admin/missing_policies.h"

#include "base/clock.h"
#include "mesh/authz/missing_policy.h"
#include "json/json_text.h"

static json_t *row_for(const struct mesh *mesh, const struct listed_policy *listed)
{
    struct error cause;
    struct error cure;
    missing_policy_cause(listed->key, &cause);
    missing_policy_cure(mesh, listed->key, &cure);
    return json_pack("{so sb so so}", "policy", json_text(listed->key), "overdue",
                     clock_monotonic_ms() >= policy_due_ms(mesh, listed), "cause",
                     json_text(cause.text), "cure", json_text(cure.text));
}

json_t *missing_policies_json(const struct mesh *mesh, const struct workload *workload)
{
    json_t *rows = json_array();
    for (size_t i = 0; workload && i < workload->policy_count; i++)
        if (policy_is_missing(mesh, &workload->policies[i]))
            json_append(&rows, row_for(mesh, &workload->policies[i]));
    return rows;
}
