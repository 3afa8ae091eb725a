#include "tunnel/remainder.h"

#include "base/margin.h"
#include "base/reserve.h"
#include "tls/tls_session.h"

struct storage {
    struct margin before;
    uint8_t bytes[TLS_MOST_RECORD];
    struct margin after;
};

/* A busy tunnel gives one back with each read, and needs one again right after. */
static _Thread_local struct storage *spare;

bool remainder_keep(struct remainder *remainder, const uint8_t *bytes, size_t length)
{
    assert(!remainder->bytes);
    if (length == 0 || length > TLS_MOST_RECORD)
        return length == 0;
    struct storage *storage = spare ? spare : reserve_malloc(sizeof *storage);
    spare = NULL;
    if (!storage)
        return false;
    *remainder = (struct remainder){memcpy(storage->bytes, bytes, length), length};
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
    if (!remainder->bytes)
        return;
    struct storage *storage = CONTAINER_OF(remainder->bytes, struct storage, bytes);
    if (spare || reserve_owns(storage))
        reserve_free(storage);
    else
        spare = storage;
    *remainder = (struct remainder){0};
}
