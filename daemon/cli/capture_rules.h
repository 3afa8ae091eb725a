/* config/capture.nft, made into the script for one pod. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

enum {
    CAPTURE_MOST_INTERFACES = 32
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
