#include "cli/cli.h"

#include "cli/capture.h"
#include "cli/options.h"
#include "cli/print.h"
#include "cli/tools.h"
#include "cli/version.h"
#include "settings/settings_load.h"
#include "settings/settings_table.h"
#include "source/file/config_source.h"
#include "source/sources.h"

static const char usage[] =
    "hboned carries the TCP connections of pods over mutual-TLS HBONE tunnels.\n"
    "\n"
    "Usage:\n"
    "  hboned --config FILE        run from a YAML or JSON file, or a folder; SIGHUP reloads it\n"
    "      --replace                 take over from the running daemon, in the background\n"
    "  hboned [proxy ztunnel]      run under Istio, from ztunnel's variables\n"
    "  hboned check FILE           check a file or folder, its tests and its certificates\n"
    "      --host NAME               as that one of its hosts would; - for none\n"
    "  hboned join FOLDER          set this machine up from the files that\n"
    "                              `istioctl x workload entry configure` wrote, and start it\n"
    "      --address IP              its address in the mesh (default: the one that reaches "
    "istiod)\n"
    "      --name NAME               its WorkloadEntry, unless that is registered by itself\n"
    "      --istiod HOST:PORT        where istiod is, if the files do not say\n"
    "      --output FOLDER           write there, not to /etc/hboned, and start nothing\n"
    "  hboned capture install|remove|print (--netns PATH | --config FILE)\n"
    "                              manage the rules that send a pod's traffic to the proxy\n"
    "      --dns, --no-dns           capture DNS, or not (default: as dnsEnabled)\n"
    "      --no-inbound              let inbound plaintext go straight to the application\n"
    "      --no-probes               do not exempt the address of Kubernetes' probes\n"
    "      --virtual-interface NAME  treat TCP that arrives on NAME as outbound; repeatable\n"
    "  hboned capture remove --host  remove the rules of the host itself, with no file\n"
    "  hboned capture guard --config FILE\n"
    "                              put the host's rules back whenever they are flushed\n"
    "  hboned status [--pod POD] [--limit N]\n"
    "                              show the daemon's pods, certificates, tunnels and flows\n"
    "  hboned doctor [--config FILE]\n"
    "                              check the machine, the daemon and each pod, and name cures\n"
    "  hboned explain --from SOURCE --to TARGET:PORT [--config FILE]\n"
    "                              show a connection's route and policy, and send nothing\n"
    "  hboned watch [--for DURATION] [--count N]\n"
    "                              print flows as they open, close or are denied\n"
    "      --from NAME, --to NAME, --pod NAME, --namespace NAME, --port PORT\n"
    "      --denied, --dry-run, --plaintext\n"
    "                                only such flows\n"
    "      --json                    for these four: print JSON\n"
    "      --pid PID                 for these four: ask this daemon, not the newest\n"
    "  hboned graph [LOG...] [--format text|dot|mermaid] [--namespace NAME] [--plaintext]\n"
    "                              draw who talks to whom, from access logs or a watch's JSON\n"
    "  hboned policy suggest [LOG...] [--namespace NAME]\n"
    "                              print the least policies that admit what was seen\n"
    "      --workloads FILE          take labels from these pods or hosts; repeatable\n"
    "      --label KEY               select by this label (default: app)\n"
    "      --dry-run                 mark the policies as a dry run\n"
    "      --no-default-deny         leave open the workloads that nobody was seen to call\n"
    "  hboned policy test FILE... [--label KEY]\n"
    "                              run the files' tests against their policies\n"
    "      --logs LOG                also list the past flows that they would cut; repeatable\n"
    "      --enforce                 take dry-run policies as enforced\n"
    "  hboned --help | --version\n"
    "\n"
    "Settings are listed by key in the file and by variable. A variable overrides the file.\n";

static void print_help(void)
{
    fputs(usage, stdout);
    SETTINGS_FOREACH (row) {
        if (row->section) {
            printf("\n%s:\n", row->section);
            continue;
        }
        struct error initial;
        setting_show_default(row, &initial);
        printf("  %s%s%s", row->istio_only ? "" : row->key, row->istio_only ? "" : ", ",
               row->variable);
        if (initial.text[0])
            printf(" (%s%s)", initial.text, row->off_with_file ? "; off with a file" : "");
        printf("\n      %s\n", row->help);
    }
    printf("\nOther variables:\n");
    for (const struct other_variable *other = settings_other_variables; other->name; other++)
        printf("  %s\n      %s\n", other->name, other->help);
}

static bool check(int argc, char **argv, struct error *error)
{
    const char *host = NULL;
    const struct command_option options[] = {{"host", .text = &host}, {0}};
    if (!options_parse(argc, argv, options, error))
        return false;
    if (optind != argc - 1)
        return error_set(error, "usage: hboned check FILE [--host NAME]");
    if (host && setenv(SETTING_OF(host_name)->variable, host, true) != 0)
        return error_set(error, "out of memory");
    if (!sources_load(argv[optind], error) || !config_source_check(true, error))
        return false;
    printf("%s: ok\n", argv[optind]);
    return true;
}

static bool policy(int argc, char **argv, struct error *error)
{
    const char *word = argc > 1 ? argv[1] : "";
    if (strcmp(word, "suggest") == 0)
        return policy_suggest_command(argc - 1, argv + 1, error);
    if (strcmp(word, "test") == 0)
        return policy_test_command(argc - 1, argv + 1, error);
    return error_set(error, "usage: hboned policy suggest|test ...; see hboned --help");
}

static bool run(int argc, char **argv, cli_server *serve, struct error *error)
{
    const char *word = argc > 1 ? argv[1] : "";
    if (strcmp(word, "check") == 0)
        return check(argc - 1, argv + 1, error);
    if (strcmp(word, "capture") == 0)
        return capture_command(argc - 1, argv + 1, error);
    if (strcmp(word, "join") == 0)
        return join_command(argc - 1, argv + 1, error);
    if (strcmp(word, "status") == 0)
        return status_command(argc - 1, argv + 1, error);
    if (strcmp(word, "explain") == 0)
        return explain_command(argc - 1, argv + 1, error);
    if (strcmp(word, "watch") == 0)
        return watch_command(argc - 1, argv + 1, error);
    if (strcmp(word, "graph") == 0)
        return graph_command(argc - 1, argv + 1, error);
    if (strcmp(word, "policy") == 0)
        return policy(argc - 1, argv + 1, error);
    if (strcmp(word, "doctor") == 0)
        return doctor_command(argc - 1, argv + 1, error);

    const char *config_path = NULL;
    bool replace = false, help = false, version = false;
    const struct command_option options[] = {{"config", .text = &config_path},
                                             {"replace", .flag = &replace},
                                             {"help", .flag = &help},
                                             {"version", .flag = &version},
                                             {0}};
    if (!options_parse(argc, argv, options, error))
        return false;
    /* What follows "proxy" does not count, as with ztunnel. */
    word = optind < argc ? argv[optind] : "proxy";
    if (help || strcmp(word, "help") == 0)
        print_help();
    else if (version || strcmp(word, "version") == 0)
        version_print();
    else if (strcmp(word, "proxy") == 0)
        return serve(config_path, replace, error);
    else
        return error_set(error, "unknown command \"%s\"; see hboned --help", word);
    return true;
}

int cli_main(int argc, char **argv, cli_server *serve)
{
    struct error error;
    bool good = run(argc, argv, serve, &error);
    if (fflush(stdout) != 0 && good)
        good = error_set(&error, "cannot write to stdout");
    if (good)
        return EXIT_SUCCESS;
    print_tame(error.text);
    fprintf(stderr, "hboned: %s\n", error.text);
    return EXIT_FAILURE;
}
