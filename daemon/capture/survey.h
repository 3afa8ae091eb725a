/* Reads a network namespace's capture rules from the kernel, whether nft, iptables-nft or
 * iptables-legacy put them there. It needs none of those programs, and sends no packet. */
#pragma once

#include "capture/install.h"
#include "capture/rules.h"

struct capture_survey {
    bool redirects_outbound; /* some rule redirects to the proxy's port */
    bool redirects_inbound;
    bool keeps_replies; /* a packet with the return mark is routed back into the namespace */
    bool has_table;     /* some rule is in our own table */
    char stamp[CAPTURE_STAMP_SIZE]; /* that table's, or "" */
};

/* Of the calling thread's namespace, for one address family. */
bool capture_survey_take(bool v4, struct capture_survey *out, struct error *error);

/* A pod may have anyone's rules, but a host needs ours. */
static inline bool capture_survey_shows_rules(const struct capture_survey *survey,
                                              enum capture_site site)
{
    return survey->redirects_outbound && (survey->has_table || site == SITE_POD);
}
