#include "tunnel/remainder.h"

#include "base/reserve.h"
#include "tls/tls_session.h"

/* A busy tunnel gives one back with each read, and needs one again right after. */
static _Thread_local uint8_t *spare;

bool remainder_keep(struct remainder *remainder, const uint8_t *bytes, size_t length)
{
    assert(!remainder->bytes);
    if (length == 0 || length > TLS_MOST_RECORD)
        return length == 0;
    remainder->bytes = spare ? spare : reserve_malloc(TLS_MOST_RECORD);
    spare = NULL;
    if (!remainder->bytes)
        return false;
    memcpy(remainder->bytes, bytes, length);
    remainder->length = length;
    return true;
}

size_t remainder_take(struct remainder *remainder, uint8_t *out)
{
    size_t length = remainder->length;
    if (length > 0)
        memcpy(out, remainder->bytes, length);
    remainder_clear(remainder);
    return length;
}

void remainder_clear(struct remainder *remainder)
{
    if (spare || reserve_owns(remainder->bytes))
        reserve_free(remainder->bytes);
    else
        spare = remainder->bytes;
    *remainder = (struct remainder){0};
}
