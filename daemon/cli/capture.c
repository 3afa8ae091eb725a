#include "cli/capture.h"

#include "capture/guard.h"
#include "capture/last_good.h"
#include "capture/places.h"
#include "cli/options.h"
#include "cli/print.h"
#include "settings/settings_load.h"

#define USAGE                                                                                      \
    "usage: hboned capture install|remove|print|guard (--netns PATH | --config FILE) [OPTION]..."

enum action {
    ACTION_INSTALL,
    ACTION_REMOVE,
    ACTION_PRINT,
    ACTION_GUARD,
};

struct request {
    enum action action;
    const char *netns_path;
    const char *config_path;
    struct capture_options options;
};

static bool take_option(void *context, const char *name, const char *value, struct error *error)
{
    struct request *request = context;
    struct capture_options *options = &request->options;
    if (!value)
        options->dns = strcmp(name, "dns") == 0 ? TRISTATE_ON : TRISTATE_OFF;
    else if (strcmp(name, "virtual-interface") != 0 &&
             (request->netns_path || request->config_path))
        return error_set(error, "give one --netns or one --config");
    else if (strcmp(name, "virtual-interface") != 0)
        *(strcmp(name, "netns") == 0 ? &request->netns_path : &request->config_path) = value;
    else if (options->interface_count == CAPTURE_MOST_INTERFACES)
        return error_set(error, "at most %d virtual interfaces", CAPTURE_MOST_INTERFACES);
    else
        options->interfaces[options->interface_count++] = value;
    return true;
}

static bool parse_arguments(int argc, char **argv, struct request *out, struct error *error)
{
    static const char *const actions[] = {"install", "remove", "print", "guard"};
    bool help = false;
    *out = (struct request){0};
    const struct command_option options[] = {
        {"netns", .take = take_option, out, true},
        {"config", .take = take_option, out, true},
        {"virtual-interface", .take = take_option, out, true},
        {"dns", .take = take_option, out},
        {"no-dns", .take = take_option, out},
        {"no-inbound", .flag = &out->options.no_inbound},
        {"no-probes", .flag = &out->options.no_probes},
        {"help", .flag = &help},
        {0},
    };
    if (!options_parse(argc, argv, options, error))
        return false;
    if (help)
        return error_set(error, USAGE "; see hboned --help");
    for (size_t i = 0; i < ARRAY_LENGTH(actions) && optind == argc - 1; i++) {
        out->action = (enum action)i;
        if (strcmp(argv[optind], actions[i]) == 0 &&
            (out->action == ACTION_PRINT || out->config_path ||
             (out->netns_path && out->action != ACTION_GUARD)))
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

static bool change_places(enum action action, const struct rule_set *rules, struct error *error)
{
    struct places places = {0};
    bool good = places_open(rules, &places, error);
    for (size_t i = 0; good && i < places.count; i++) {
        const struct capture_place *place = &places.list[i];
        good = place_enter(&places, place, error) &&
               ((action == ACTION_INSTALL ? capture_install(place->site, place->script, error)
                                          : capture_remove(place->site, error)) ||
                error_prefix(error, "%s", place->title));
    }
    places_close(&places);
    return good;
}

static bool carry_out(const struct request *request, struct config_file *config,
                      struct rule_set *rules, struct error *error)
{
    if (!read_config(request->config_path, config, error))
        return false;
    /* Removing takes only the places, which a fault in the mesh does not hide. */
    if (!rule_set_make(config, &request->options, rules, error) &&
        !(request->action == ACTION_REMOVE && rules->is_partial))
        return false;
    if (request->netns_path && !rule_set_add_pod(rules, request->netns_path, error))
        return false;
    /* Plaintext is in order for it, so nothing is refused while its daemon starts and installs
     * them. */
    if (request->action == ACTION_INSTALL && config->host &&
        config->host->host->state == HOST_PLAIN) {
        free(rules->host);
        rules->host = NULL;
    }
    if (request->action != ACTION_PRINT)
        return change_places(request->action, rules, error);
    capture_print(rules->host ? SITE_HOST : SITE_POD, rules->host ?: rules->pod);
    return true;
}

static void remember(const char *config_path, const struct rule_set *rules)
{
    struct error warning;
    if (!last_good_save(config_path, rules, &warning))
        print_warning("%s", warning.text);
}

bool capture_command(int argc, char **argv, struct error *error)
{
    /* Needs no file, so that it works when the file is broken or names the host no more. */
    if (argc == 3 && strcmp(argv[1], "remove") == 0 && strcmp(argv[2], "--host") == 0)
        return capture_remove(SITE_HOST, error);
    struct request request;
    if (!parse_arguments(argc, argv, &request, error))
        return false;
    if (request.action == ACTION_GUARD)
        return guard_run(request.config_path, error);
    struct config_file config = {0};
    struct rule_set rules = {0};
    bool good = carry_out(&request, &config, &rules, error);
    if (request.action == ACTION_INSTALL && request.config_path && good)
        remember(request.config_path, &rules);
    else if (request.action == ACTION_INSTALL && request.config_path)
        last_good_fall_back(request.config_path, rules.is_partial ? &rules : NULL, error);
    rule_set_free(&rules);
    config_file_free(&config);
    return good;
}
