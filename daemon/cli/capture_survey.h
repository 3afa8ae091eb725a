/* Reads a network namespace's capture rules from the kernel, whether nft, iptables-nft or
 * iptables-legacy put them there. It needs none of those programs, and sends no packet. */
#pragma once

#include "base/error.h"

struct capture_survey {
    bool redirects_outbound; /* some rule redirects to the proxy's port */
    bool redirects_inbound;
    bool keeps_replies; /* a packet with the return mark is routed back into the namespace */
};

/* Of the calling thread's namespace, for one address family. */
bool capture_survey_take(bool v4, struct capture_survey *out, struct error *error);
