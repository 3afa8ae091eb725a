/* The command line. */
#pragma once

#include "base/error.h"

/* Runs the command that the arguments name, and returns the exit status. A failure is one line on
 * stderr. `serve` runs the proxy until it has drained; its path is NULL without --config. */
int cli_main(int argc, char **argv, bool (*serve)(const char *config_path, struct error *error));
