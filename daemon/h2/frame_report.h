/* What nghttp2's callbacks saw while it was given one frame. They only write here: acting on it
 * waits until nghttp2 has returned, when any call is safe. */
#pragma once

#include "base/address.h"
#include "h2/session.h"

#include <nghttp2/nghttp2.h>

struct frame_report {
    bool accepted; /* nghttp2 found the frame valid, and it was not for a closed stream */
    bool is_request;
    bool is_connect;
    bool ended; /* END_STREAM */
    bool has_network;
    unsigned status;
    uint32_t goaway_code;
    size_t header_bytes;
    /* Text, "" if absent. A value that does not fit counts as absent. */
    char violation[128]; /* why nghttp2 ended the session */
    char authority[HOSTNAME_SIZE + sizeof ":65535"];
    char baggage[2048]; /* every baggage header, joined by commas */
    char forwarded[512];
    char traceparent[64];
    char network[256];
};

void frame_report_clear(struct frame_report *report);
/* nghttp2's user data must be the h2_session. */
void frame_report_set_callbacks(nghttp2_session_callbacks *callbacks);
/* The result points into `report`. */
struct connect_request frame_report_request(const struct frame_report *report);
