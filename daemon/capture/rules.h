/* The files config/capture*.nft, made into scripts for `nft -f`. */
#pragma once

#include "source/file/config_file.h"

/* A script that follows from the file alone ends in a rule whose comment is this and a digest. */
#define CAPTURE_STAMP_PREFIX "hboned rules "

enum {
    CAPTURE_MOST_INTERFACES = 32,
    CAPTURE_RETURN_MARK = 0x111, /* on replies that must stay inside the pod */
    CAPTURE_MARK_MASK = 0xfff,
    CAPTURE_STAMP_BYTES = 16,
    CAPTURE_STAMP_SIZE = sizeof CAPTURE_STAMP_PREFIX + 2 * (size_t)CAPTURE_STAMP_BYTES,
};

/* What the command line may change for pods. Zeroed, it changes nothing. */
struct capture_options {
    enum tristate dns;
    bool no_inbound;
    bool spares_older; /* a host's: plaintext that is older than the rules may go on */
    bool no_probes;
    const char *interfaces[CAPTURE_MOST_INTERFACES];
    size_t interface_count;
};

/* All the rules of a file. Starts zeroed, and owns its text. */
struct rule_set {
    char *host; /* NULL unless the host is a workload */
    char *pod;
    char **pod_paths; /* absolute */
    size_t pod_count;
    uint32_t mark;
    bool is_partial; /* the mesh has a fault, so `host` has only meshRanges and inboundPorts */
};

/* Reads the file's mesh if it has a host, unless that has been done. Free `out` whatever the
 * result. */
bool rule_set_make(struct config_file *config, const struct capture_options *options,
                   struct rule_set *out, struct error *error);
bool rule_set_add_pod(struct rule_set *rules, const char *path, struct error *error);
void rule_set_free(struct rule_set *rules);

/* Whether rules with this stamp were installed from `script`. */
bool capture_stamp_fits(const char *stamp, const char *script);

/* config/capture-zones.nft, which is a part of every script. */
const char *capture_zones_script(void);
