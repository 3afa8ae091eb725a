#include "source/file/access_model.h"

#include "source/file/host_capture.h"

/* From malloc. NULL unless the file makes the workload a host. */
static struct host_place *read_place(const struct access_model *model,
                                     const struct workload_labels *labels)
{
    struct host_place *place =
        fleet_read_place(model->fleet, model->root, labels->namespace, labels->name, &settings);
    struct json_node locals = json_read_member(model->root, "localWorkloads");
    JSON_READ_ELEMENTS (local, &locals) {
        struct json_node host = json_read_member(&local, "host");
        if (!place && host.value &&
            strcmp(json_read_text(json_read_member(&local, "name"), ""), labels->name) == 0 &&
            strcmp(json_read_text(json_read_member(&local, "namespace"), ""), labels->namespace) ==
                0)
            place = host_place_read(host, &settings);
    }
    return place;
}

static bool find_capture(struct access_target *target)
{
    const struct access_model *model = target->model;
    const struct workload *workload = target->trial.destination;
    struct host_place *place = read_place(model, &workload->labels);
    struct error error;
    target->is_exempt = place && port_set_has(&place->exempt, target->port);
    if (place && !host_capture_judges(place, workload, model->mesh, &settings, target->port,
                                      &target->judges_plaintext, &error))
        json_read_fail(*model->root, "%s: %s", workload->labels.name, error.text);
    free(place);
    return !model->root->reader->failed;
}

bool access_target_open(struct access_model *model, const struct workload *workload, uint16_t port,
                        struct access_target *out)
{
    const struct record_list *records = &model->mesh->added;
    *out = (struct access_target){
        model,
        {.alias_domains = settings.extra_trust_domains, .federates = settings_federate()},
        {&out->options, workload, .enforces_dry_runs = model->enforces_dry_runs},
        .steps = 1,
        .port = port,
        .judges_plaintext = true};
    size_t count = 0;
    while (count < records->count && records->records[count]->kind == RECORD_POLICY)
        count++;
    model->steps += count;
    if (!(out->trial.policies = calloc(count + 1, sizeof *out->trial.policies)))
        return json_read_fail(*model->root, "out of memory");
    for (size_t i = 0; i < count; i++) {
        const struct policy *policy = (const struct policy *)records->records[i];
        if (!authz_applies(policy, workload))
            continue;
        out->trial.policies[out->trial.count++] = policy;
        out->steps++;
        POLICY_CHILDREN (rule, policy->terms)
            out->steps++;
    }
    return find_capture(out);
}

void access_target_close(struct access_target *target)
{
    free(target->trial.policies);
}

/* The address of the workload in the family of `other`, if it has one. */
static struct ip address_like(const struct workload *workload, const struct ip *other)
{
    const struct ip *ip = workload_first_ip(workload, ip_is_v4(other));
    return ip ? *ip : workload->ip_count > 0 ? workload->ips[0] : ip_wildcard(ip_is_v4(other));
}

struct access_caller access_caller_of(const struct access_target *target,
                                      const struct workload *source)
{
    const struct workload *destination = target->trial.destination;
    struct ip v4 = ip_wildcard(true);
    struct ip called = address_like(destination, &v4);
    return (struct access_caller){source->hbone && destination->hbone ? source->labels.identity
                                                                      : NULL,
                                  address_like(source, &called)};
}

static void describe(const struct access_target *target, const struct authz_query *query,
                     const struct authz_verdict *verdict, struct error *why)
{
    if (verdict->policy) {
        error_set(why, "rules[%zu] of %s matches", verdict->rule, verdict->policy);
        return;
    }
    error_set(why, "no ALLOW policy %s", verdict->result == AUTHZ_ALLOW ? "applies" : "matches");
    for (size_t i = 0; verdict->result != AUTHZ_ALLOW && i < target->trial.count; i++) {
        const struct policy *policy = target->trial.policies[i];
        if (policy->deny || (policy->dry_run && !target->trial.enforces_dry_runs))
            continue;
        struct error before = *why;
        struct error miss;
        authz_describe_miss(&target->trial, policy, query, &miss);
        error_set(why, "%s; %s", before.text, miss.text);
    }
    if (verdict->result == AUTHZ_ALLOW && verdict->dry_run_denier)
        error_set(why, "%s is only a dry run", verdict->dry_run_denier);
}

/* What a fleet adds to the ranges differs from host to host, and the answer must not. */
static bool is_in_written_range(const struct access_model *model, const struct ip *ip)
{
    for (size_t i = 0; i < model->fleet->written_range_count; i++)
        if (cidr_contains(&model->mesh->ranges[i], ip))
            return true;
    return false;
}

static enum access answer(enum access access, const char *cause, struct error *why)
{
    if (why)
        error_set(why, "%s", cause);
    return access;
}

enum access access_judge(const struct access_target *target, const struct access_caller *caller,
                         struct error *why)
{
    struct access_model *model = target->model;
    const struct workload *workload = target->trial.destination;
    if ((model->steps += target->steps) > ACCESS_MOST_STEPS)
        json_read_fail(json_read_member(model->root, "tests"),
                       "together they take more than the limit of %d steps; test fewer replicas",
                       ACCESS_MOST_STEPS);
    if (target->is_exempt || (!caller->identity && !target->judges_plaintext))
        return answer(ACCESS_ALLOWED, "the host does not capture the port, so no policy is asked",
                      why);
    if (workload->is_locked_out)
        return answer(ACCESS_DENIED, "it is locked out", why);
    if (!caller->identity && is_in_written_range(model, &caller->ip))
        return answer(ACCESS_DENIED, "plaintext from meshRanges is refused", why);

    struct authz_query query = {caller->identity, caller->ip,
                                .destination = {address_like(workload, &caller->ip), target->port}};
    struct authz_verdict verdict = authz_try(&target->trial, &query);
    if (why)
        describe(target, &query, &verdict, why);
    if (verdict.result == AUTHZ_ALLOW)
        return ACCESS_ALLOWED;
    if (workload->hbone)
        return ACCESS_DENIED;
    if (why)
        error_prefix(why, "it is reached in plaintext, and only a proxy there would deny this");
    return ACCESS_UNGUARDED;
}
