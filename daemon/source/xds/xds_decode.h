/* Decodes the payload of one xDS resource into a record. */
#pragma once

#include "base/arena.h"
#include "mesh/draft.h"

#include <protobuf-c/protobuf-c.h>

enum {
    /* Kubernetes holds no object above 1.5 MiB, and decoding takes many times the size. */
    XDS_RESOURCE_MOST_BYTES = 4 << 20
};

/* The first fault is kept, and decoding runs on with harmless values. */
struct xds_decoder {
    struct arena scratch;
    struct error *error;
    bool failed;
};

/* The label's key is the resource's name. Both return NULL with the cause. */
struct record *xds_decode_address(struct record_label label, ProtobufCBinaryData payload,
                                  struct error *error);
struct record *xds_decode_policy(struct record_label label, ProtobufCBinaryData payload,
                                 struct error *error);

/* What the two share. */

void xds_decode_fail(struct xds_decoder *decoder, const char *format, ...) PRINTF_LIKE(2, 3);
/* A message that lives in the scratch, or NULL. */
void *xds_decode_message(struct xds_decoder *decoder, const ProtobufCMessageDescriptor *descriptor,
                         ProtobufCBinaryData payload);
/* Frees the scratch. Returns `record`, which may be NULL, unless there was a fault. */
struct record *xds_decode_finish(struct xds_decoder *decoder, struct record *record);

/* UTF-8 with no NUL. */
bool xds_is_text(ProtobufCBinaryData bytes);
const char *xds_decode_text(struct xds_decoder *decoder, ProtobufCBinaryData bytes);
uint32_t xds_decode_number(struct xds_decoder *decoder, const char *what, uint32_t value,
                           uint32_t most);
/* False unless the IP has 4 or 16 bytes and the length suits it. */
bool xds_read_range(ProtobufCBinaryData ip, uint32_t length, struct cidr *out);
