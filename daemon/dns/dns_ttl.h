/* How long a name server's reply holds, and how it looks later. No I/O. */
#pragma once

#include "base/prelude.h"

/* Returns for how many seconds the reply may be kept, or 0. EDNS options, such as a cookie, are for
 * one client only, so they are cut off. */
uint32_t dns_ttl_prepare(uint8_t *reply, size_t *length);

/* Lowers every TTL. */
void dns_ttl_age(uint8_t *reply, size_t length, uint32_t age_s);
