/* The command line. */
#pragma once

#include "base/error.h"

/* Runs the proxy until it has drained. The path is NULL without --config. */
typedef bool cli_server(const char *config_path, bool replace, struct error *error);

/* Runs the command that the arguments name, and returns the exit status. A failure is one line on
 * stderr. */
int cli_main(int argc, char **argv, cli_server *serve);
