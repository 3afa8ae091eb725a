/* A response, and its bytes on the wire a piece at a time. No I/O. */
#pragma once

#include "base/buffer.h"

#include <http_parser.h>

/* Makes a body that is too large to make at once. */
struct http_source {
    /* Appends some more. False once the body is whole. */
    bool (*produce)(struct http_source *source, struct buffer *body);
    void (*free)(struct http_source *source);
    size_t held_bytes; /* what it keeps meanwhile, if that is much */
    bool is_endless;   /* it may have nothing for now, and its reader may pause for any time */
};

/* Starts zeroed. */
struct http_response {
    /* The handler's to set. */
    enum http_status status;
    const char *content_type; /* NULL is plain text */
    const char *allow;        /* the methods, for a 405 */
    bool compress;            /* with gzip */
    struct buffer body;
    struct http_source *source; /* if not NULL, continues the body */
    int descriptor;             /* if not 0, goes along over a Unix socket, and is closed */
    void (*then)(void);         /* runs once the response is out, or cannot be sent */

    /* The server's to set. */
    bool head_only;
    bool may_chunk;

    bool begun;
    bool chunked;
    size_t body_taken;
    struct z_stream_s *deflater;
};

/* Makes it a plain-text response. */
void http_response_printf(struct http_response *response, enum http_status status,
                          const char *format, ...) PRINTF_LIKE(3, 4);
/* Appends the next piece to `wire`, whose `failed` tells of a lack of memory. False if that was the
 * last. */
bool http_response_next(struct http_response *response, struct buffer *wire);
/* Leaves it zeroed. */
void http_response_free(struct http_response *response);
