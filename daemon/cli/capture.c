#include "cli/capture.h"

#include "capture/guard.h"
#include "capture/last_good.h"
#include "capture/places.h"
#include "cli/options.h"
#include "cli/print.h"
#include "settings/settings_load.h"

#include <stdio.h>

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

static bool parse_arguments(int argc, char **argv, struct request *out, struct error *error)
{
    static const char *const actions[] = {"install", "remove", "print", "guard"};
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
    *out = (struct request){0};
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
            out->options.dns = option == 'd' ? TRISTATE_ON : TRISTATE_OFF;
            break;
        case 'I':
            out->options.no_inbound = true;
            break;
        case 'P':
            out->options.no_probes = true;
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
    if (request->action != ACTION_PRINT)
        return change_places(request->action, rules, error);
    capture_print(rules->host ? SITE_HOST : SITE_POD, rules->host ?: rules->pod);
    return true;
}

static void remember(const char *config_path, const struct rule_set *rules)
{
    struct error warning;
    if (last_good_save(config_path, rules, &warning))
        return;
    print_tame(warning.text);
    fprintf(stderr, "hboned: warning: %s\n", warning.text);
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
