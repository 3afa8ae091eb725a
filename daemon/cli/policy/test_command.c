/* `hboned policy test`: holds policies against expectations and against past flows, with no daemon.
 */
#include "cli/flows/log_files.h"
#include "cli/flows/workload_names.h"
#include "cli/options.h"
#include "cli/policy/policy_files.h"
#include "cli/print.h"
#include "cli/tools.h"
#include "source/file/expectations.h"
#include "json/json_text.h"

#include <getopt.h>
#include <inttypes.h>

struct trial {
    struct policy_files files;
    struct edges edges;
    struct access_model model;
    const char *label; /* the key under which a guessed workload has its name */
    size_t guessed;
    size_t failures;
};

static json_t *guess_workload(struct trial *trial, const char *namespace, const char *name,
                              const char *app)
{
    trial->guessed++;
    return json_pack("{ss ss s{ss}}", "name", name, "namespace", namespace, "labels", trial->label,
                     app);
}

/* With workloads at hand, an unknown name is more likely a slip, which would make a "deny" pass. */
static void guess_for_tests(struct trial *trial)
{
    struct policy_files *files = &trial->files;
    if (policy_files_workload_count(files) > 0)
        return;
    json_t *names = json_array();
    expectations_list_names(&files->root, &names);
    if (!names)
        json_read_fail(files->root, "out of memory");
    for (size_t i = 0; i < json_array_size(names); i++) {
        const char *text = json_string_value(json_array_get(names, i));
        const char *slash = strchr(text, '/');
        const char *name = slash ? slash + 1 : text;
        struct error namespace;
        error_set(&namespace, "%.*s", slash ? (int)(slash - text) : INT32_MAX,
                  slash ? text : config_tree_namespace(&files->root));
        if (!is_namespace_name(namespace.text) || !is_label_value(name) ||
            policy_files_find(files, namespace.text, name) >= 0)
            continue;
        json_t *workload = guess_workload(trial, namespace.text, name, name);
        json_put(&workload, "serviceAccount", json_string(name));
        policy_files_add(files, workload, files->root);
    }
    json_decref(names);
}

/* `room` holds the name of a destination that the log knows only by its identity. */
static const char *name_of(const struct edge *edge, char room[EDGE_NAME_SIZE])
{
    edge_guess_app(edge, room);
    return *edge->destination.name ? edge->destination.name : room;
}

static bool is_to_judge(const struct edge *edge)
{
    return edge_meets_policies(edge) && !edge->is_port_of_service &&
           is_namespace_name(edge->destination.namespace);
}

static void guess_for_logs(struct trial *trial)
{
    for (size_t i = 0; !trial->files.is_whole && i < trial->edges.count; i++) {
        const struct edge *edge = trial->edges.list[i];
        char app[EDGE_NAME_SIZE];
        const char *name = name_of(edge, app);
        if (!is_to_judge(edge) ||
            policy_files_find(&trial->files, edge->destination.namespace, name) >= 0)
            continue;
        json_t *workload = guess_workload(trial, edge->destination.namespace, name, app);
        json_put(&workload, "workloadIps", json_pack("[s]", ip_text(&edge->destination_ip).text));
        if (*edge->destination.identity)
            json_put(&workload, "identity", json_string(edge->destination.identity));
        policy_files_add(&trial->files, workload, trial->files.root);
    }
}

static bool run_tests(struct trial *trial)
{
    json_t *failures = json_array();
    expectations_run(&trial->model, failures);
    size_t count = json_array_size(json_object_get(trial->files.tree.root, "tests"));
    bool good = !trial->files.reader.failed;
    for (size_t i = 0; good && i < json_array_size(failures); i++)
        print_line("FAIL %s", json_string_value(json_array_get(failures, i)));
    if (good && count > 0)
        printf("Tests: %zu. Failures: %zu%s.\n", count, json_array_size(failures),
               json_array_size(failures) == EXPECTATIONS_MOST_FAILURES ? ", or more" : "");
    trial->failures += json_array_size(failures);
    json_decref(failures);
    return good;
}

/* False if it cannot be judged here. */
static bool judge_edge(struct trial *trial, const struct edge *edge, enum access *access,
                       struct error *why)
{
    char app[EDGE_NAME_SIZE];
    int64_t position =
        is_to_judge(edge)
            ? policy_files_find(&trial->files, edge->destination.namespace, name_of(edge, app))
            : -1;
    if (position < 0)
        return false;
    struct access_target target;
    struct access_caller caller = {*edge->source.identity ? edge->source.identity : NULL,
                                   edge->source_ips[0]};
    trial->model.steps = 0; /* nothing waits for this command */
    bool opened = access_target_open(&trial->model, policy_files_record(&trial->files, position),
                                     edge->port, &target);
    if (opened)
        *access = access_judge(&target, &caller, why);
    access_target_close(&target);
    return opened;
}

/* Edges that differ only in the source's address are neighbours, and make one line. */
static void replay(struct trial *trial)
{
    uint64_t judged = 0, cut = 0, unjudged = 0, pending = 0;
    struct error line = {""};
    for (size_t i = 0; i <= trial->edges.count; i++) {
        const struct edge *edge = trial->edges.list[i];
        struct error next = {""};
        uint64_t connections = 0;
        if (edge) {
            enum flow_outcome outcome = edge_outcome(edge);
            bool was_carried = outcome == OUTCOME_CARRIED;
            enum access access;
            struct error why;
            connections = edge_connections(edge, outcome);
            if (outcome == OUTCOME_FAILED ||
                (edge->path >= PATH_PLAINTEXT && !edge_meets_policies(edge)))
                continue;
            bool is_judged = judge_edge(trial, edge, &access, &why);
            *(is_judged ? &judged : &unjudged) += connections;
            if (!is_judged || (access == ACCESS_ALLOWED) == was_carried)
                continue;
            cut += was_carried ? connections : 0;
            error_set(&next, "%s %s%s -> %s:%u: %s", was_carried ? "CUT" : "NOW ALLOWED",
                      edge_source_title(edge).text,
                      edge->path == PATH_PLAINTEXT ? ", in plaintext," : "",
                      edge_destination_title(edge).text, edge->port, why.text);
        }
        if (pending > 0 && strcmp(line.text, next.text) != 0) {
            print_line("%s (connections: %" PRIu64 ")", line.text, pending);
            pending = 0;
        }
        line = next;
        pending += connections;
    }
    printf("Past connections: %" PRIu64 ". Would be cut: %" PRIu64 ".\n", judged, cut);
    if (unjudged > 0)
        printf("Not judged: %" PRIu64
               ", which went to a waypoint, a gateway or a workload that the files lack.\n",
               unjudged);
    trial->failures += cut > 0;
}

static bool run(struct trial *trial, char *const *paths, size_t count,
                const struct option_values *logs, struct error *error)
{
    struct policy_files *files = &trial->files;
    if (!policy_files_open(files, paths, count, error))
        return false;
    if (logs->count == 0 && json_array_size(json_object_get(files->tree.root, "tests")) == 0)
        return error_set(error, "there is nothing to test: give a file with \"tests\", or --logs");
    if (logs->count > 0 && !log_files_read(logs->list, logs->count, &trial->edges, error))
        return false;
    guess_for_tests(trial);
    guess_for_logs(trial);
    if (!policy_files_read_mesh(files))
        return false;
    for (size_t i = 0; i < json_array_size(files->tree.files.notes); i++)
        print_warning("%s", json_string_value(json_array_get(files->tree.files.notes, i)));
    if (!run_tests(trial))
        return false;
    if (logs->count > 0)
        replay(trial);
    if (trial->guessed > 0)
        print_line("Workloads taken to have the label %s: NAME: %zu. Give their pods or "
                   "Deployments to be sure.",
                   trial->label, trial->guessed);
    return !files->reader.failed &&
           (trial->failures == 0 || error_set(error, "the policies do not pass"));
}

bool policy_test_command(int argc, char **argv, struct error *error)
{
    static struct option_values logs;
    struct trial trial = {.edges.keeps_addresses = true, .label = "app"};
    trial.model =
        (struct access_model){&trial.files.root, &trial.files.mesh, .fleet = &trial.files.fleet};
    const struct command_option options[] = {
        {"logs", .take = option_collect, .context = &logs, .takes_value = true},
        {"enforce", .flag = &trial.model.enforces_dry_runs},
        {"label", .text = &trial.label},
        {0}};
    if (!options_parse(argc, argv, options, error))
        return false;
    if (optind == argc)
        return error_set(
            error, "usage: hboned policy test FILE... [--logs FILE]... [--enforce] [--label KEY]");
    bool good = run(&trial, argv + optind, (size_t)(argc - optind), &logs, error);
    policy_files_close(&trial.files);
    edges_free(&trial.edges);
    return good;
}
