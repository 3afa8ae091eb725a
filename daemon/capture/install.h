/* Changes the rules and routes of the calling thread's network namespace, with `nft` and netlink.
 */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

enum capture_site {
    SITE_POD,
    SITE_HOST,
};

/* `script` is input for `nft -f`. Both can be repeated. */
bool capture_install(enum capture_site site, const char *script, struct error *error);
bool capture_remove(enum capture_site site, struct error *error);
/* Writes into the empty `out` a script that would make our table what it is now. */
bool capture_list(struct buffer *out, struct error *error);
/* Shows what capture_install would do. */
void capture_print(enum capture_site site, const char *script);
