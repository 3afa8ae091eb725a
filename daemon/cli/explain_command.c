#include "admin/explain.h"
#include "cli/daemon_client.h"
#include "cli/options.h"
#include "cli/print.h"
#include "cli/tools.h"
#include "source/file/config_source.h"
#include "source/sources.h"

static void print_steps(const json_t *holder)
{
    const json_t *steps = json_object_get(holder, "steps");
    for (size_t i = 0; i < json_array_size(steps); i++) {
        const char *step = json_string_value(json_array_get(steps, i));
        print_line("  %s", step ? step : "");
    }
}

static void print_explanation(const json_t *explanation)
{
    puts("Route");
    print_steps(explanation);
    const json_t *candidates = json_object_get(explanation, "candidates");
    for (size_t i = 0; i < json_array_size(candidates); i++) {
        const json_t *candidate = json_array_get(candidates, i);
        const char *workload = member_text(candidate, "workload");
        print_line("Candidate %zu: %s to %s%s%s", i + 1, member_text(candidate, "protocol"),
                   member_text(candidate, "nextHop"), *workload ? ", " : "", workload);
        print_steps(candidate);
        print_line("  %s: %s", member_text(candidate, "verdict"), member_text(candidate, "reason"));
    }
    print_line("Verdict: %s: %s", member_text(explanation, "verdict"),
               member_text(explanation, "reason"));
}

bool explain_command(int argc, char **argv, struct error *error)
{
    const char *from = NULL, *to = NULL, *config_path = NULL;
    bool as_json = false;
    long pid = 0;
    const struct command_option options[] = {{"from", .text = &from},
                                             {"to", .text = &to},
                                             {"config", .text = &config_path},
                                             {"json", .flag = &as_json},
                                             {"pid", .number = &pid, .most = INT32_MAX},
                                             {0}};
    if (!options_parse(argc, argv, options, error))
        return false;
    if (!from || !to || optind != argc || (pid && config_path))
        return error_set(error, "usage: hboned explain --from SOURCE --to TARGET:PORT [--json] "
                                "[--config FILE | --pid PID]");
    json_t *explanation = NULL;
    if (!config_path)
        explanation = daemon_client_ask(
            &(struct daemon_request){pid, "/explain", {{"from", from}, {"to", to}}}, NULL, error);
    else if (sources_load(config_path, error) && config_source_load_mesh(error))
        explanation = explain_json(from, to, error);
    if (!explanation)
        return false;
    (as_json ? print_json : print_explanation)(explanation);
    const char *verdict = member_text(explanation, "verdict");
    bool fails = strcmp(verdict, "denied") == 0 || strcmp(verdict, "no route") == 0;
    json_decref(explanation);
    return !fails || error_set(error, "the connection would fail");
}
