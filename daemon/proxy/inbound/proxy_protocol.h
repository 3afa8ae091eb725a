/* The PROXY protocol's version 2 header, for applications behind an application tunnel. */
#pragma once

#include "base/address.h"

/* Writes the header, with `identity` in TLV 0xD0, and returns its length; 0 if it does not fit. */
size_t proxy_protocol_header(uint8_t *out, size_t size, const struct address *source,
                             const struct address *destination, const char *identity);
