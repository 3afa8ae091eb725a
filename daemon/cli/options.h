/* getopt_long, with its complaints as an error. */
#pragma once

#include "base/error.h"

#include <getopt.h>
#include <stdlib.h>

enum {
    OPTIONS_END = -1,
    OPTIONS_WRONG = '?'
};

static inline int options_next(int argc, char **argv, const struct option *options,
                               struct error *error)
{
    int option = getopt_long(argc, argv, ":h", options, NULL);
    if (option == ':')
        error_set(error, "%s needs a value", argv[optind - 1]);
    else if (option == '?')
        error_set(error, "unknown option; see hboned --help");
    if (option == '?' && optopt == 0)
        error_prefix(error, "%s", argv[optind - 1]);
    return option == ':' ? OPTIONS_WRONG : option;
}

/* The value of the option `name`, from 0 to `most`. */
static inline bool options_number(const char *name, const char *text, long most, long *out,
                                  struct error *error)
{
    char *end;
    *out = strtol(text, &end, 10);
    return (end != text && !*end && *out >= 0 && *out <= most) ||
           error_set(error, "%s takes a number from 0 to %ld", name, most);
}
