/* config/capture.nft, made into the script for one pod, and its like for the host. */
#pragma once

#include "base/buffer.h"
#include "control/host_capture.h"

enum {
    CAPTURE_MOST_INTERFACES = 32,
    CAPTURE_RETURN_MARK = 0x111, /* on replies that must stay inside the pod */
};

struct capture_options {
    uint32_t mark;
    uint16_t dns_port;
    bool dns;
    bool inbound;
    bool probes;
    const char *interfaces[CAPTURE_MOST_INTERFACES];
    size_t interface_count;
};

/* Appends input for `nft -f` to `out`. */
bool capture_rules_write(const struct capture_options *options, struct buffer *out,
                         struct error *error);
/* The same for the host. */
bool capture_rules_write_host(uint32_t mark, const struct host_capture *capture, struct buffer *out,
                              struct error *error);
