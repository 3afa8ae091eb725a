#include "admin/http_response.h"

#include <unistd.h>
#include <zlib.h>

enum {
    PIECE_BYTES = 64 * KIB,
    GZIP_WINDOW_BITS = 16 + 15,
    GZIP_MEMORY_LEVEL = 8,
};

void http_response_free(struct http_response *response)
{
    if (response->source)
        response->source->free(response->source);
    if (response->descriptor != 0)
        close(response->descriptor);
    if (response->deflater)
        deflateEnd(response->deflater);
    free(response->deflater);
    buffer_free(&response->body);
    *response = (struct http_response){0};
}

void http_response_printf(struct http_response *response, enum http_status status,
                          const char *format, ...)
{
    char text[2 * KIB];
    FORMAT_INTO(text, format);
    response->status = status;
    buffer_append_text(&response->body, text);
}

static bool start_deflater(struct http_response *response)
{
    response->deflater = calloc(1, sizeof *response->deflater);
    return response->deflater &&
           deflateInit2(response->deflater, Z_BEST_SPEED, Z_DEFLATED, GZIP_WINDOW_BITS,
                        GZIP_MEMORY_LEVEL, Z_DEFAULT_STRATEGY) == Z_OK;
}

static void write_head(struct http_response *response, struct buffer *wire)
{
    if (response->body.failed || (response->compress && !start_deflater(response))) {
        bool head_only = response->head_only;
        http_response_free(response);
        response->head_only = head_only;
        http_response_printf(response, HTTP_STATUS_SERVICE_UNAVAILABLE, "out of memory\n");
    }
    buffer_printf(wire,
                  "HTTP/1.1 %u %s\r\nConnection: close\r\nContent-Type: %s\r\n"
                  "X-Content-Type-Options: nosniff\r\n",
                  response->status, http_status_str(response->status),
                  response->content_type ? response->content_type : "text/plain; charset=utf-8");
    if (response->allow)
        buffer_printf(wire, "Allow: %s\r\n", response->allow);
    if (response->compress)
        buffer_append_text(wire, "Content-Encoding: gzip\r\n");
    bool length_known = !response->compress && !response->source;
    response->chunked = !length_known && response->may_chunk;
    if (length_known)
        buffer_printf(wire, "Content-Length: %zu\r\n", response->body.length);
    else if (response->chunked)
        buffer_append_text(wire, "Transfer-Encoding: chunked\r\n");
    buffer_append_text(wire, "\r\n");
    response->begun = true;
}

static void refill(struct http_response *response)
{
    buffer_drop(&response->body, response->body_taken);
    response->body_taken = 0;
    while (response->source && response->body.length < PIECE_BYTES && !response->body.failed) {
        if (!response->source->produce(response->source, &response->body)) {
            response->source->free(response->source);
            response->source = NULL;
        } else if (response->source->is_endless) {
            return;
        }
    }
}

static void write_chunk(const struct http_response *response, const uint8_t *bytes, size_t length,
                        struct buffer *wire)
{
    if (length == 0)
        return;
    if (response->chunked)
        buffer_printf(wire, "%zx\r\n", length);
    buffer_append(wire, bytes, length);
    if (response->chunked)
        buffer_append_text(wire, "\r\n");
}

static void write_compressed(const struct http_response *response, uint8_t *bytes, size_t length,
                             bool last, struct buffer *wire)
{
    z_stream *deflater = response->deflater;
    deflater->next_in = bytes;
    deflater->avail_in = (uInt)length;
    do {
        uint8_t packed[16 * KIB];
        deflater->next_out = packed;
        deflater->avail_out = sizeof packed;
        deflate(deflater, last ? Z_FINISH : Z_NO_FLUSH);
        write_chunk(response, packed, sizeof packed - deflater->avail_out, wire);
    } while (deflater->avail_out == 0);
}

bool http_response_next(struct http_response *response, struct buffer *wire)
{
    if (!response->begun)
        write_head(response, wire);
    if (response->head_only)
        return false;
    if (response->source && response->body_taken == response->body.length)
        refill(response);
    wire->failed |= response->body.failed;

    size_t length = MIN(response->body.length - response->body_taken, PIECE_BYTES);
    uint8_t *bytes = length > 0 ? response->body.data + response->body_taken : NULL;
    response->body_taken += length;
    bool last = !response->source && response->body_taken == response->body.length;
    if (response->compress)
        write_compressed(response, bytes, length, last, wire);
    else
        write_chunk(response, bytes, length, wire);
    if (last && response->chunked)
        buffer_append_text(wire, "0\r\n\r\n");
    return !last;
}
