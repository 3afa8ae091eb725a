#include "cli/options.h"

enum {
    MOST_OPTIONS = 12
};

static bool take(const struct command_option *option, struct error *error)
{
    char *end = NULL;
    if (option->flag)
        *option->flag = true;
    else if (option->text)
        *option->text = optarg;
    else if (option->take)
        return option->take(option->context, option->name, optarg, error);
    else if (option->number && ((*option->number = strtol(optarg, &end, 10)) < 0 ||
                                *option->number > option->most || end == optarg || *end))
        return error_set(error, "--%s takes a number from 0 to %ld", option->name, option->most);
    return true;
}

bool option_collect(void *context, const char *name, const char *value, struct error *error)
{
    struct option_values *values = context;
    if (values->count == ARRAY_LENGTH(values->list))
        return error_set(error, "--%s is given more than %zu times", name, values->count);
    values->list[values->count++] = (char *)value;
    return true;
}

bool options_parse(int argc, char **argv, const struct command_option *options, struct error *error)
{
    struct option known[MOST_OPTIONS + 1] = {0};
    const char *letters = ":";
    for (int i = 0; options[i].name; i++) {
        assert(i < MOST_OPTIONS);
        bool is_help = strcmp(options[i].name, "help") == 0;
        known[i] = (struct option){options[i].name,
                                   options[i].text || options[i].number || options[i].takes_value,
                                   NULL, is_help ? 'h' : i + 1};
        letters = is_help ? ":h" : letters;
    }
    for (int found; (found = getopt_long(argc, argv, letters, known, NULL)) != -1;) {
        size_t i = 0;
        while (known[i].name && known[i].val != found)
            i++;
        if (found == ':')
            return error_set(error, "%s needs a value", argv[optind - 1]);
        if (found == '?')
            return error_set(error, "%s%sunknown option; see hboned --help",
                             optopt ? "" : argv[optind - 1], optopt ? "" : ": ");
        if (!take(&options[i], error))
            return false;
    }
    return true;
}
