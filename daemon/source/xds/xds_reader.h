/* Takes an xDS response apart while it arrives. A full push is larger than the mesh that it
 * describes, so each resource is offered at once, and only those declined are held. No I/O. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"
#include "source/xds/xds.pb-c.h"

enum {
    XDS_READER_MOST_BYTES = 200 * MIB /* held of one response */
};

/* Zeroed at first. */
struct xds_reader {
    struct buffer partial; /* a field whose end has not come */
    struct buffer held;    /* whole fields, for xds_reader_finish */
};

/* Gets a packed Resource, and returns true if it has dealt with it. */
typedef bool xds_reader_offer(void *context, const uint8_t *bytes, size_t length);

bool xds_reader_feed(struct xds_reader *reader, const uint8_t *bytes, size_t length,
                     xds_reader_offer *offer, void *context, struct error *error);
/* At the end of the message: the response less the resources dealt with, which the caller frees.
 * NULL if it is malformed. Either way the reader is cleared. */
Xds__Response *xds_reader_finish(struct xds_reader *reader, struct error *error);
void xds_reader_clear(struct xds_reader *reader);
