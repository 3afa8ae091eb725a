/* One CONNECT stream, as its owner sees it.
 *
 * Bytes are pushed in and pulled out, so neither side needs a buffer while they flow. A stream
 * lasts until its owner calls stream_close, even if its session is gone; every call is harmless by
 * then. Callbacks may call any function here, and never run inside one. */
#pragma once

#include "base/prelude.h"
#include "base/reason.h"

#include <sys/uio.h>

struct stream;

struct stream_handler {
    /* Client only. `baggage` may be NULL. After a status other than 2xx, close the stream. */
    void (*on_response)(void *owner, unsigned status, const char *baggage);
    /* The owner must take every byte, and calls stream_consume as they leave it. The window bounds
     * how many can pile up. On a server, bytes may come before the response has been given. */
    void (*on_data)(void *owner, const uint8_t *bytes, size_t length);
    void (*on_end)(void *owner);
    /* The peer reset the stream, or the tunnel is gone. `reason` is REASON_NONE for a reset that
     * only says "stop sending" after a complete transfer. No callback follows. */
    void (*on_reset)(void *owner, enum reason reason, const char *cause);
    /* Fills `vectors`, which hold `room` bytes, and returns how many it put there. After fewer than
     * `room` it is not called again until stream_wake. */
    size_t (*pull)(void *owner, const struct iovec *vectors, int count, size_t room);
    /* How many more bytes would leave the owner even if their reader stopped now. May be NULL. */
    size_t (*sure_room)(void *owner);
};

void stream_set_owner(struct stream *stream, const struct stream_handler *handler, void *owner);
/* Server only. `baggage` may be NULL. After a status other than 200, close the stream. */
void stream_respond(struct stream *stream, unsigned status, const char *baggage);
/* Says that there are bytes to pull. False if they must wait for the window or the socket. */
bool stream_wake(struct stream *stream);
/* Says that the sender has closed, so that its last bytes may fill all of the peer's window. */
void stream_use_headroom(struct stream *stream);
bool stream_uses_headroom(const struct stream *stream);
void stream_consume(struct stream *stream, size_t length);
/* Sends END_STREAM after what has been pulled. */
void stream_finish(struct stream *stream);
/* Gives the stream up, and resets it unless both directions have ended. Takes NULL. */
void stream_close(struct stream *stream, enum reason reason);
/* False once the stream has ended or was reset. */
bool stream_is_open(const struct stream *stream);
/* NULL if the stream has no owner, or one with another handler. A `handler` of NULL is any. */
void *stream_owner(const struct stream *stream, const struct stream_handler *handler);
