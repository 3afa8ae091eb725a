/* resolv.conf and /etc/hosts as they are now. A carrier can open neither, and asks the keeper. */
#pragma once

#include "base/address.h"
#include "base/buffer.h"
#include "io/request.h"

/* The keeper's: a descriptor for reading, or -1. */
int resolver_file_open(enum resolver_file which);
/* Into the empty `out`. A file that is missing or too large counts as empty, so this is false only
 * if the keeper could not be asked or memory ran out. */
bool resolver_file_read(enum resolver_file which, struct buffer *out);

/* Gives each address that /etc/hosts has for the name. Fails as resolver_file_read does. */
bool hosts_file_find(const char *hostname, void (*take)(void *context, const struct ip *ip),
                     void *context);
