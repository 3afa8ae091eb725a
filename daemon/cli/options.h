/* Command-line options, on getopt_long. */
#pragma once

#include "base/error.h"

#include <getopt.h>

/* One of `flag`, `text`, `number` and `take` is set. A table ends with a NULL name. */
struct command_option {
    const char *name;
    bool *flag;
    const char **text;
    long *number; /* from 0 to `most` */
    long most;
    /* For what can be repeated or can clash. `value` is NULL unless `takes_value`. */
    bool (*take)(void *context, const char *name, const char *value, struct error *error);
    void *context;
    bool takes_value;
};

/* For an option that can be repeated: a `take` whose context is a struct option_values. */
struct option_values {
    char *list[1024];
    size_t count;
};
bool option_collect(void *context, const char *name, const char *value, struct error *error);

/* Leaves `optind` at the first word that is no option. "-h" is the option "help". */
bool options_parse(int argc, char **argv, const struct command_option *options,
                   struct error *error);
