#include "source/file/lockout.h"

#include "mesh/authz/policy.h"
#include "mesh/identity.h"
#include "json/json_text.h"

static const struct workload *workload_at(const struct mesh_change *change, size_t index)
{
    const struct record *record = change->added.records[index];
    return record->kind == RECORD_WORKLOAD ? (const struct workload *)record : NULL;
}

/* A rule of one clause, one match, one field and one entry. */
static void add_rule(struct policy_draft *draft, enum policy_field field, struct policy_term entry)
{
    size_t places[4];
    for (size_t i = 0; i < ARRAY_LENGTH(places); i++)
        places[i] = policy_open(
            draft, (struct policy_term){.kind = (uint8_t)(TERM_RULE - i), .field = (uint8_t)field});
    policy_open(draft, entry);
    for (size_t i = 0; i < ARRAY_LENGTH(places); i++)
        policy_close(draft, places[i]);
}

/* The identities of the workloads that are not locked out, as a set. NULL when out of memory. */
static json_t *identities_in_use(const struct mesh_change *change)
{
    json_t *set = json_object();
    for (size_t i = 0; set && i < change->added.count; i++) {
        const struct workload *workload = workload_at(change, i);
        if (workload && !workload->is_locked_out)
            json_put(&set, workload->labels.identity, json_true());
    }
    return set;
}

void lockout_add_policy(const struct json_node *root, struct mesh_change *change)
{
    struct policy_draft draft = {LOCKOUT_POLICY_NAME, LOCKOUT_POLICY_NAMESPACE, POLICY_GLOBAL,
                                 .deny = true};
    struct json_node entries = json_read_member(root, "workloads");
    json_t *in_use = NULL;
    for (size_t i = 0, position = 0; i < change->added.count && !root->reader->failed; i++) {
        const struct workload *workload = workload_at(change, i);
        position += workload != NULL;
        if (!workload || !workload->is_locked_out)
            continue;
        for (size_t j = 0; j < workload->ip_count; j++)
            add_rule(&draft, FIELD_SOURCE_IP,
                     (struct policy_term){TERM_RANGE, .range = cidr_of_host(&workload->ips[j])});
        const char *identity = workload->labels.identity;
        in_use = in_use ?: identities_in_use(change);
        draft.failed |= !in_use;
        if (json_object_get(in_use, identity))
            json_read_note(
                json_read_element(&entries, position - 1),
                "others have its identity too, so only its addresses are locked out. Revoke "
                "its certificate as well");
        else
            add_rule(&draft, FIELD_PRINCIPAL,
                     (struct policy_term){TERM_EXACT, .text = identity + strlen(IDENTITY_SCHEME)});
    }
    json_decref(in_use);
    if (draft.count == 0 && !draft.failed)
        return;

    /* With no version it is new at each reload, which has the live flows judged again. */
    struct error error;
    struct record_label label = {ORIGIN_LOCAL,
                                 .key = LOCKOUT_POLICY_NAMESPACE "/" LOCKOUT_POLICY_NAME};
    if (!mesh_change_add(change, policy_new(label, &draft, &error))) {
        json_read_fail(*root, "out of memory");
        return;
    }
    /* A file's policies are its first records. */
    struct record **records = change->added.records;
    struct record *policy = records[change->added.count - 1];
    memmove(records + 1, records, (change->added.count - 1) * sizeof *records);
    records[0] = policy;
}
