/* Reads one HTTP/1.x request. No I/O. */
#pragma once

#include "base/buffer.h"

#include <http_parser.h>

enum {
    HTTP_MOST_REQUEST_BYTES = 16 * KIB /* the body included, which nothing reads */
};

enum http_header {
    HTTP_ACCEPT,
    HTTP_ACCEPT_ENCODING,
    HTTP_HEADER_COUNT,
};

struct http_request {
    http_parser parser; /* has the method and the version */
    size_t length;
    bool complete;
    struct buffer target;
    struct http_parser_url parts;
    struct buffer headers[HTTP_HEADER_COUNT]; /* repeated ones are joined by commas */
    struct buffer header_name;
    bool in_value;
    int fd; /* of its connection; the server's to set */
};

void http_request_init(struct http_request *request);
void http_request_free(struct http_request *request);
/* Returns 0 if more bytes are needed, 200 if the request is whole, or the status to refuse with. */
enum http_status http_request_feed(struct http_request *request, const char *bytes, size_t length);

/* The rest is for whole requests. */

bool http_request_path_is(const struct http_request *request, const char *path);
/* Whether the query has `key`. If so, appends its decoded value to `value`, unless that is NULL. */
bool http_request_parameter(const struct http_request *request, const char *key,
                            struct buffer *value);
/* Whether the header lists `token`, with a quality above zero. */
bool http_request_accepts(const struct http_request *request, enum http_header header,
                          const char *token);
