/* `hboned capture`: the nftables rules and policy routes in a pod's network namespace. */
#pragma once

#include "base/error.h"

/* `argv` begins with "capture". The process is left in the last pod's namespace. */
bool capture_command(int argc, char **argv, struct error *error);
