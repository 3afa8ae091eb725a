/* `hboned capture`: the nftables rules and policy routes in a pod's network namespace. */
#pragma once

#include "base/error.h"

/* `argv` begins with "capture". */
bool capture_command(int argc, char **argv, struct error *error);
