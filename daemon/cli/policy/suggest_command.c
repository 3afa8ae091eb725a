/* `hboned policy suggest`: the least policies that admit what the logs have seen. What they do not
 * admit is listed in comments ahead of them. */
#include "cli/flows/log_files.h"
#include "cli/flows/workload_names.h"
#include "cli/options.h"
#include "cli/policy/policy_files.h"
#include "cli/policy/suggestion.h"
#include "cli/print.h"
#include "cli/tools.h"
#include "mesh/identity.h"
#include "source/file/istio_object.h"
#include "json/json_text.h"

#include <getopt.h>
#include <inttypes.h>

enum omission {
    OMITTED_ANONYMOUS,
    OMITTED_DENIED,
    OMITTED_FAILED,
    OMITTED_PORT,
    OMITTED_LABELS,
    OMITTED_RELAYED,
    OMITTED_ROOT,
    NOTED_ONCE_DENIED,
    OMISSION_COUNT,
};

static const char *const headings[OMISSION_COUNT] = {
    [OMITTED_ANONYMOUS] = "NOT ALLOWED: callers with no identity. Enrol them, or add ipBlocks",
    [OMITTED_DENIED] = "NOT ALLOWED: denied when last seen",
    [OMITTED_FAILED] = "NOT ALLOWED: failed before any byte passed",
    [OMITTED_PORT] =
        "NOT ALLOWED: the log has the service's port, and a policy needs the workload's",
    [OMITTED_LABELS] = "NOT ALLOWED: no selector can be made for the destination; give --workloads",
    [OMITTED_RELAYED] = "NO POLICY: through a gateway, or through a waypoint to no Service",
    [OMITTED_ROOT] = "NO POLICY: one in the root namespace would reach into every namespace",
    [NOTED_ONCE_DENIED] = "ALLOWED, although denied earlier",
};

struct suggester {
    struct policy_files files; /* not open without --workloads */
    struct edges edges;
    struct suggestion suggestion;
    const char *label; /* the key to select by, or NULL */
    const char *namespace;
    const char *root_namespace;
    bool leaves_open;
    json_t *guesses; /* of the label "app", by NAMESPACE/NAME */
    struct buffer lists[OMISSION_COUNT];
    size_t omitted;
    size_t guessed;
};

static void list(struct suggester *suggester, enum omission omission, const struct edge *edge)
{
    enum flow_outcome outcome = omission == NOTED_ONCE_DENIED ? OUTCOME_DENIED : edge_outcome(edge);
    bool says_identity = *edge->source.name && *edge->source.identity;
    buffer_printf(&suggester->lists[omission], "#   %s%s%s%s -> %s:%u, connections: %" PRIu64 "\n",
                  edge_source_title(edge).text, says_identity ? " (" : "",
                  says_identity ? edge->source.identity : "", says_identity ? ")" : "",
                  edge_destination_title(edge).text, edge->port, edge_connections(edge, outcome));
    suggester->omitted += omission != NOTED_ONCE_DENIED;
}

/* Lines differ in what they tell of one workload, and it must get one selector: the watch's word
 * for it, or else the shortest guess. The mark in front ranks them. */
static void weigh_guess(struct suggester *suggester, const struct edge *edge)
{
    char app[1 + EDGE_NAME_SIZE] = {*edge->app ? '0' : '1'};
    edge_guess_app(edge, app + 1);
    struct edge_title title = edge_destination_title(edge);
    const char *held = json_string_value(json_object_get(suggester->guesses, title.text));
    if (!held || strcmp(app, held) < 0)
        json_put(&suggester->guesses, title.text, json_string(app));
}

/* The labels by which people select, rather than those that change with each rollout. */
static json_t *choose_labels(const struct suggester *suggester, const json_t *labels,
                             const char **name)
{
    static const char *const usual[] = {"app", "app.kubernetes.io/name", "k8s-app",
                                        "service.istio.io/canonical-name", "name"};
    static const char *const narrowing[] = {"app.kubernetes.io/instance",
                                            "app.kubernetes.io/component"};
    const char *key = suggester->label;
    for (size_t i = 0;
         !suggester->label && !json_object_get(labels, key ?: "") && i < ARRAY_LENGTH(usual); i++)
        key = usual[i];
    if (!(*name = json_string_value(json_object_get(labels, key))))
        return NULL;
    json_t *chosen = json_pack("{ss}", key, *name);
    for (size_t i = 0; key == usual[1] && i < ARRAY_LENGTH(narrowing); i++)
        if (json_object_get(labels, narrowing[i]))
            json_put(&chosen, narrowing[i], json_copy(json_object_get(labels, narrowing[i])));
    return chosen;
}

static bool find_selector(const struct suggester *suggester, const struct edge *edge,
                          struct suggestion_target *out)
{
    const char *guess =
        json_string_value(json_object_get(suggester->guesses, edge_destination_title(edge).text));
    *out = (struct suggestion_target){edge->destination.namespace, .name = guess ? guess + 1 : ""};
    int64_t position =
        policy_files_find(&suggester->files, out->namespace,
                          *edge->destination.name ? edge->destination.name : out->name);
    out->is_guess = position < 0;
    out->labels = out->is_guess
                      ? json_pack("{ss}", suggester->label ?: "app", out->name)
                      : choose_labels(suggester, policy_files_labels(&suggester->files, position),
                                      &out->name);
    return out->labels && is_namespace_name(out->namespace) && is_label_value(out->name);
}

static void allow(struct suggester *suggester, const struct edge *edge,
                  const struct suggestion_target *target)
{
    if (strcmp(target->namespace, suggester->root_namespace) == 0 && target->labels) {
        list(suggester, OMITTED_ROOT, edge);
        return;
    }
    struct error remark = {""};
    if (edge->is_from_waypoint)
        error_set(&remark, "a waypoint, for its callers: they are judged there");
    else if (*edge->dry_run_policy)
        error_set(&remark, "the dry run of %s would deny it", edge->dry_run_policy);
    suggestion_allow(&suggester->suggestion, target,
                     edge->source.identity + strlen(IDENTITY_SCHEME), edge->port, remark.text);
    if (target->labels && !suggester->leaves_open)
        suggestion_close(&suggester->suggestion, target->namespace);
    suggester->guessed += target->is_guess;
    if (edge_connections(edge, OUTCOME_DENIED) > 0)
        list(suggester, NOTED_ONCE_DENIED, edge);
}

/* NAME.NAMESPACE.svc.DOMAIN, in parts. False for any other name. */
static bool split_service(const char *hostname, char parts[EDGE_NAME_SIZE],
                          struct suggestion_target *out)
{
    snprintf(parts, EDGE_NAME_SIZE, "%s", hostname);
    *out = (struct suggestion_target){.name = strsep(&parts, ".")};
    out->namespace = strsep(&parts, ".");
    return parts && strncmp(parts, "svc.", strlen("svc.")) == 0 && is_namespace_name(out->name) &&
           is_namespace_name(out->namespace);
}

static void consider(struct suggester *suggester, const struct edge *edge)
{
    char parts[EDGE_NAME_SIZE];
    struct suggestion_target target = {0};
    bool is_relayed = edge->path == PATH_WAYPOINT || edge->path == PATH_GATEWAY;
    bool is_service = is_relayed && split_service(edge->destination.name, parts, &target);
    const char *namespace = is_service ? target.namespace : edge->destination.namespace;
    enum flow_outcome outcome = edge_outcome(edge);
    if (suggester->namespace && strcmp(namespace, suggester->namespace) != 0)
        return;
    /* What only left, in plaintext, is no matter for these policies. */
    if (outcome != OUTCOME_DENIED && !is_relayed && !edge_meets_policies(edge))
        return;

    if (outcome != OUTCOME_CARRIED)
        list(suggester, outcome == OUTCOME_DENIED ? OMITTED_DENIED : OMITTED_FAILED, edge);
    else if (!*edge->source.identity)
        list(suggester, OMITTED_ANONYMOUS, edge);
    else if (edge->is_port_of_service)
        list(suggester, OMITTED_PORT, edge);
    else if (is_relayed && !(is_service && edge->path == PATH_WAYPOINT))
        list(suggester, OMITTED_RELAYED, edge);
    else if (is_relayed || find_selector(suggester, edge, &target))
        allow(suggester, edge, &target);
    else
        list(suggester, OMITTED_LABELS, edge);
    json_decref(target.labels);
}

static bool print_all(const struct suggester *suggester, bool dry_run)
{
    const struct edges *edges = &suggester->edges;
    bool good = suggester->guesses != NULL;
    puts("# Suggested by hboned. It allows what was seen, so read it as you would any change.");
    if (edges->lost + edges->broken > 0)
        printf("#\n# INCOMPLETE: events lost by a watch: %" PRIu64
               "; lines that could not be read: %" PRIu64 "\n",
               edges->lost, edges->broken);
    for (enum omission omission = 0; omission < OMISSION_COUNT; omission++) {
        const struct buffer *lines = &suggester->lists[omission];
        good &= !lines->failed;
        if (lines->length > 0)
            printf("#\n# %s\n%s", headings[omission], (const char *)lines->data);
    }
    if (suggester->omitted > 0)
        print_warning("edges that no policy allows: %zu. The comments at the top list them",
                      suggester->omitted);
    if (suggester->guessed > 0)
        print_warning("selectors were guessed from names. To be sure, give --workloads the output "
                      "of kubectl get pods "
                      "-A -o yaml, or the hosts' file");
    return good && suggestion_print(&suggester->suggestion, dry_run);
}

bool policy_suggest_command(int argc, char **argv, struct error *error)
{
    static struct option_values workloads;
    struct suggester suggester = {0};
    bool dry_run = false;
    const struct command_option options[] = {
        {"workloads", .take = option_collect, .context = &workloads, .takes_value = true},
        {"label", .text = &suggester.label},
        {"namespace", .text = &suggester.namespace},
        {"dry-run", .flag = &dry_run},
        {"no-default-deny", .flag = &suggester.leaves_open},
        {0}};
    if (!options_parse(argc, argv, options, error))
        return false;
    bool good = (workloads.count == 0 ||
                 policy_files_open(&suggester.files, workloads.list, workloads.count, error)) &&
                log_files_read(argv + optind, (size_t)(argc - optind), &suggester.edges, error);
    if (good) {
        suggester.root_namespace = workloads.count > 0 ? istio_root_namespace(&suggester.files.root)
                                                       : ISTIO_ROOT_NAMESPACE;
        suggester.guesses = json_object();
        for (size_t i = 0; i < suggester.edges.count; i++)
            weigh_guess(&suggester, suggester.edges.list[i]);
        for (size_t i = 0; i < suggester.edges.count; i++)
            consider(&suggester, suggester.edges.list[i]);
        good = print_all(&suggester, dry_run) || error_set(error, "out of memory");
    }
    for (enum omission omission = 0; omission < OMISSION_COUNT; omission++)
        buffer_free(&suggester.lists[omission]);
    json_decref(suggester.guesses);
    suggestion_free(&suggester.suggestion);
    edges_free(&suggester.edges);
    policy_files_close(&suggester.files);
    return good;
}
