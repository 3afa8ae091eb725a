#include "cli/capture.h"

#include "base/file.h"
#include "base/settings_load.h"
#include "cli/capture_rules.h"
#include "cli/options.h"
#include "control/config_file.h"
#include "io/netns.h"

#include <errno.h>
#include <sched.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define USAGE                                                                                      \
    "usage: hboned capture install|remove|print (--netns PATH | --config FILE) [OPTION]..."

/* The words of `ip`'s arguments that name our rule and our route. systemd-networkd deletes those
 * that it did not make, unless their protocol is the kernel's. */
#define RULE(table) "priority", "32764", "fwmark", "0x111/0xfff", "lookup", table
#define ROUTE(table) "local", "default", "dev", "lo", "table", table
#define KEPT "protocol", "kernel"
/* A pod's is istio-cni's. On a host, a number as round as that may well be in use. */
#define POD_TABLE "100"
#define HOST_TABLE "15008"
#define WORDS(...) ((const char *const[]){__VA_ARGS__, NULL})

enum action {
    ACTION_INSTALL,
    ACTION_REMOVE,
    ACTION_PRINT,
};

struct request {
    enum action action;
    const char *netns_path;
    const char *config_path;
    enum tristate dns;
    struct capture_options options;
};

static bool spawn(const char *const *words, int input, int output, int *status, struct error *error)
{
    /* An empty environment also keeps the program's complaints in English. */
    char *environment[] = {NULL};
    posix_spawn_file_actions_t actions;
    pid_t child;
    posix_spawn_file_actions_init(&actions);
    int cause = posix_spawn_file_actions_adddup2(&actions, input, STDIN_FILENO);
    if (cause == 0)
        cause = posix_spawn_file_actions_adddup2(&actions, output, STDERR_FILENO);
    if (cause == 0)
        cause = posix_spawnp(&child, words[0], &actions, NULL, (char *const *)words, environment);
    posix_spawn_file_actions_destroy(&actions);
    if (cause == 0 && waitpid(child, status, 0) < 0)
        cause = errno;
    return cause == 0 ||
           error_set(error, "cannot run %s: %s%s", words[0], strerror(cause),
                     cause == ENOENT ? ". Install nftables and iproute2, and put them on PATH"
                                     : "");
}

/* Runs a program on `input`. A complaint that holds `harmless`, unless NULL, is no failure. */
static bool run(const char *const *words, const char *input, const char *harmless,
                struct error *error)
{
    int in = memfd_create("input", MFD_CLOEXEC);
    int out = memfd_create("complaints", MFD_CLOEXEC);
    int status = 0;
    bool good = pwrite(in, input, strlen(input), 0) == (ssize_t)strlen(input) && out >= 0
                    ? spawn(words, in, out, &status, error)
                    : error_set(error, "cannot run %s: %s", words[0], strerror(errno));
    if (good && status != 0) {
        char said[400];
        ssize_t length = pread(out, said, sizeof said - 1, 0);
        said[MAX(length, 0)] = '\0';
        said[strcspn(said, "\n")] = '\0';
        if (!harmless || !strstr(said, harmless))
            good = error_set(error, "%s %s %s failed: %s", words[0], words[1], words[2], said);
    }
    close(in);
    close(out);
    return good;
}

/* /proc/sys/net shows the namespace of whoever opens it. */
static bool has_ipv6(void)
{
    struct buffer disabled = {0};
    bool has =
        file_read("/proc/sys/net/ipv6/conf/lo/disable_ipv6", KIB, &disabled, &(struct error){0}) &&
        disabled.data[0] == '0';
    buffer_free(&disabled);
    return has;
}

static bool add_routes(const char *family, const char *table, struct error *error)
{
    return run(WORDS("ip", family, "route", "replace", ROUTE(table), KEPT), "", NULL, error) &&
           run(WORDS("ip", family, "rule", "add", RULE(table), KEPT), "", strerror(EEXIST), error);
}

static bool delete_routes(const char *family, const char *table, struct error *error)
{
    return run(WORDS("ip", family, "rule", "delete", RULE(table)), "", strerror(ENOENT), error) &&
           run(WORDS("ip", family, "route", "flush", "table", table, "type", "local", "dev", "lo",
                     "exact", "default"),
               "", "table does not exist", error);
}

static bool install(const char *rules, const char *table, struct error *error)
{
    return run(WORDS("nft", "-f", "-"), rules, NULL, error) &&
           run(WORDS("ip", "link", "set", "lo", "up"), "", NULL, error) &&
           add_routes("-4", table, error) && (!has_ipv6() || add_routes("-6", table, error));
}

static bool uninstall(const char *table, struct error *error)
{
    return run(WORDS("nft", "-f", "-"), "table inet hboned\ndelete table inet hboned\n", NULL,
               error) &&
           delete_routes("-4", table, error) &&
           (access("/proc/sys/net/ipv6", F_OK) != 0 || delete_routes("-6", table, error));
}

static bool change(enum action action, const char *rules, const char *table, struct error *error)
{
    return action == ACTION_INSTALL ? install(rules, table, error) : uninstall(table, error);
}

/* -1 on failure. */
static int open_pod_namespace(const char *path, struct error *error)
{
    int fd = netns_open(path, error);
    if (fd < 0)
        return -1;
    int own = netns_open("/proc/self/ns/net", error);
    bool usable = own >= 0 && !netns_same(fd, own);
    if (own >= 0) {
        error_set(error, "%s: refusing to change the namespace that this command runs in", path);
        close(own);
    }
    if (!usable)
        close(fd);
    return usable ? fd : -1;
}

/* Opens every namespace before it enters any, so that one wrong path changes nothing. */
static bool change_namespaces(const struct request *request, const struct config_file *config,
                              const char *rules, const char *host_rules, struct error *error)
{
    size_t count = request->netns_path ? 1 : config->workload_count;
    struct {
        const char *path;
        int fd;
    } *pods = calloc(count + 1, sizeof *pods);
    if (!pods)
        return error_set(error, "out of memory");
    bool good = true;
    size_t opened = 0;
    for (size_t i = 0; good && i < count; i++) {
        const char *path = request->netns_path ?: config->workloads[i].namespace_path;
        if (!path)
            continue;
        pods[opened].path = path;
        pods[opened].fd = open_pod_namespace(path, error);
        good = pods[opened].fd >= 0;
        opened += good;
    }
    if (good && host_rules && !change(request->action, host_rules, HOST_TABLE, error))
        good = error_prefix(error, "the host");
    for (size_t i = 0; i < opened; i++) {
        if (good && setns(pods[i].fd, CLONE_NEWNET) != 0)
            good = error_set(error, "%s: cannot enter it: %s. Run this as root", pods[i].path,
                             strerror(errno));
        if (good && !change(request->action, rules, POD_TABLE, error))
            good = error_prefix(error, "%s", pods[i].path);
        close(pods[i].fd);
    }
    free(pods);
    return good;
}

static bool parse_arguments(int argc, char **argv, struct request *out, struct error *error)
{
    static const char *const actions[] = {"install", "remove", "print"};
    static const struct option options[] = {
        {"netns", required_argument, NULL, 'n'},
        {"config", required_argument, NULL, 'c'},
        {"dns", no_argument, NULL, 'd'},
        {"no-dns", no_argument, NULL, 'D'},
        {"no-inbound", no_argument, NULL, 'I'},
        {"no-probes", no_argument, NULL, 'P'},
        {"virtual-interface", required_argument, NULL, 'v'},
        {"help", no_argument, NULL, 'h'},
        {0},
    };
    *out = (struct request){.options = {.inbound = true, .probes = true}};
    for (int option; (option = options_next(argc, argv, options, error)) != OPTIONS_END;) {
        switch (option) {
        case 'n':
        case 'c':
            if (out->netns_path || out->config_path)
                return error_set(error, "give one --netns or one --config");
            *(option == 'n' ? &out->netns_path : &out->config_path) = optarg;
            break;
        case 'd':
        case 'D':
            out->dns = option == 'd' ? TRISTATE_ON : TRISTATE_OFF;
            break;
        case 'I':
            out->options.inbound = false;
            break;
        case 'P':
            out->options.probes = false;
            break;
        case 'v':
            if (out->options.interface_count == CAPTURE_MOST_INTERFACES)
                return error_set(error, "at most %d virtual interfaces", CAPTURE_MOST_INTERFACES);
            out->options.interfaces[out->options.interface_count++] = optarg;
            break;
        case 'h':
            return error_set(error, USAGE "; see hboned --help");
        default:
            return false;
        }
    }
    for (size_t i = 0; i < ARRAY_LENGTH(actions) && optind == argc - 1; i++) {
        out->action = (enum action)i;
        if (strcmp(argv[optind], actions[i]) == 0 &&
            (out->action == ACTION_PRINT || out->netns_path || out->config_path))
            return true;
    }
    return error_set(error, USAGE);
}

/* With no file, the settings are those of an empty one. */
static bool read_config(const char *path, struct config_file *out, struct error *error)
{
    if (path)
        return config_file_read(path, out, error);
    struct json_reader reader;
    struct json_node absent = json_reader_begin(&reader, NULL, error);
    settings_read_file(&absent, "", &out->settings);
    return json_reader_end(&reader) && settings_override(&out->settings, error);
}

static void print_rules(const char *rules, const char *table)
{
    printf("%s\n# And for each FAMILY that is on, -4 and -6:\n"
           "#   ip FAMILY route replace %s %s %s %s %s %s %s %s\n"
           "#   ip FAMILY rule add %s %s %s %s %s %s %s %s\n",
           rules, ROUTE(table), KEPT, RULE(table), KEPT);
}

static bool write_host_rules(struct config_file *config, struct buffer *out, struct error *error)
{
    struct mesh_change mesh = {0};
    settings = config->settings;
    bool good = config_file_read_mesh(config, &mesh, error) &&
                capture_rules_write_host(settings.packet_mark, &config->capture, out, error);
    settings = settings_defaults;
    mesh_change_discard(&mesh);
    return good;
}

static bool carry_out(struct request *request, struct config_file *config, struct error *error)
{
    struct capture_options *options = &request->options;
    options->mark = config->settings.packet_mark;
    options->dns =
        request->dns == TRISTATE_AUTO ? config->settings.dns_enabled : request->dns == TRISTATE_ON;
    char dns_host[INET6_ADDRSTRLEN];
    if (!address_split(config->settings.dns_address, dns_host, sizeof dns_host,
                       &options->dns_port) &&
        options->dns)
        return error_set(error, "--dns needs the setting dnsAddress");

    struct buffer rules = {0};
    struct buffer host_rules = {0};
    bool host = config->host != NULL;
    bool good = capture_rules_write(options, &rules, error) &&
                (!host || write_host_rules(config, &host_rules, error));
    if (good && request->action == ACTION_PRINT)
        print_rules((const char *)(host ? host_rules : rules).data, host ? HOST_TABLE : POD_TABLE);
    else if (good)
        good = change_namespaces(request, config, (const char *)rules.data,
                                 (const char *)host_rules.data, error);
    buffer_free(&host_rules);
    buffer_free(&rules);
    return good;
}

bool capture_command(int argc, char **argv, struct error *error)
{
    /* Needs no file, so that it works when the file is broken or names the host no more. */
    if (argc == 3 && strcmp(argv[1], "remove") == 0 && strcmp(argv[2], "--host") == 0)
        return uninstall(HOST_TABLE, error);
    struct request request;
    struct config_file config = {0};
    bool good = parse_arguments(argc, argv, &request, error) &&
                read_config(request.config_path, &config, error) &&
                carry_out(&request, &config, error);
    config_file_free(&config);
    return good;
}
