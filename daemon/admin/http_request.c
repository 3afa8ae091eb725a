#include "admin/http_request.h"

#include <ctype.h>

static struct http_request *request_of(http_parser *parser)
{
    return CONTAINER_OF(parser, struct http_request, parser);
}

static int on_target(http_parser *parser, const char *bytes, size_t length)
{
    return !buffer_append(&request_of(parser)->target, bytes, length);
}

static int on_header_name(http_parser *parser, const char *bytes, size_t length)
{
    struct http_request *request = request_of(parser);
    if (request->in_value)
        buffer_drop(&request->header_name, request->header_name.length);
    request->in_value = false;
    return !buffer_append(&request->header_name, bytes, length);
}

static int on_header_value(http_parser *parser, const char *bytes, size_t length)
{
    static const char *const names[HTTP_HEADER_COUNT] = {"accept", "accept-encoding"};
    struct http_request *request = request_of(parser);
    bool begins = !request->in_value;
    request->in_value = true;
    for (size_t i = 0; i < HTTP_HEADER_COUNT; i++) {
        if (!request->header_name.data ||
            strcasecmp((char *)request->header_name.data, names[i]) != 0)
            continue;
        if (begins)
            buffer_append_text(&request->headers[i], ",");
        return !buffer_append(&request->headers[i], bytes, length);
    }
    return 0;
}

static int on_complete(http_parser *parser)
{
    request_of(parser)->complete = true;
    http_parser_pause(parser, 1);
    return 0;
}

void http_request_init(struct http_request *request)
{
    *request = (struct http_request){0};
    http_parser_init(&request->parser, HTTP_REQUEST);
}

void http_request_free(struct http_request *request)
{
    buffer_free(&request->target);
    buffer_free(&request->header_name);
    for (size_t i = 0; i < HTTP_HEADER_COUNT; i++)
        buffer_free(&request->headers[i]);
}

enum http_status http_request_feed(struct http_request *request, const char *bytes, size_t length)
{
    static const http_parser_settings callbacks = {.on_url = on_target,
                                                   .on_header_field = on_header_name,
                                                   .on_header_value = on_header_value,
                                                   .on_message_complete = on_complete};
    length = MIN(length, HTTP_MOST_REQUEST_BYTES - request->length);
    request->length += length;
    http_parser_execute(&request->parser, &callbacks, bytes, length);
    if (request->complete)
        return http_parser_parse_url((char *)request->target.data, request->target.length, false,
                                     &request->parts) == 0
                   ? HTTP_STATUS_OK
                   : HTTP_STATUS_BAD_REQUEST;
    if (HTTP_PARSER_ERRNO(&request->parser) != HPE_OK)
        return HTTP_STATUS_BAD_REQUEST;
    return request->length < HTTP_MOST_REQUEST_BYTES ? 0 : HTTP_STATUS_PAYLOAD_TOO_LARGE;
}

static const char *part_of(const struct http_request *request, enum http_parser_url_fields part,
                           size_t *length)
{
    *length = request->parts.field_data[part].len;
    return (const char *)request->target.data + request->parts.field_data[part].off;
}

bool http_request_path_is(const struct http_request *request, const char *path)
{
    size_t length;
    const char *asked = part_of(request, UF_PATH, &length);
    return length == strlen(path) && memcmp(asked, path, length) == 0;
}

/* As HTML forms encode. A stray percent sign stays, and so does an encoded NUL. */
static void append_decoded(struct buffer *out, const char *at, const char *end)
{
    buffer_append(out, "", 0);
    for (; at < end; at++) {
        uint8_t byte = *at == '+' ? ' ' : (uint8_t)*at;
        if (byte == '%' && end - at > 2 && isxdigit((uint8_t)at[1]) && isxdigit((uint8_t)at[2]) &&
            memcmp(at, "%00", 3) != 0) {
            byte = (uint8_t)strtol((char[]){at[1], at[2], '\0'}, NULL, 16);
            at += 2;
        }
        buffer_append(out, &byte, 1);
    }
}

bool http_request_parameter(const struct http_request *request, const char *key,
                            struct buffer *value)
{
    size_t length;
    const char *at = part_of(request, UF_QUERY, &length);
    for (const char *end = at + length; at < end; at += strcspn(at, "&#") + 1) {
        size_t key_length = strcspn(at, "=&#");
        if (key_length != strlen(key) || memcmp(at, key, key_length) != 0)
            continue;
        if (value)
            append_decoded(value, at + key_length + (at[key_length] == '='),
                           at + strcspn(at, "&#"));
        return true;
    }
    return false;
}

bool http_request_accepts(const struct http_request *request, enum http_header header,
                          const char *token)
{
    const char *at = (const char *)request->headers[header].data;
    for (; at && *at; at += strcspn(at, ",")) {
        at += strspn(at, ", \t");
        if (strcspn(at, ",; \t") != strlen(token) || strncasecmp(at, token, strlen(token)) != 0)
            continue;
        const char *quality = memmem(at, strcspn(at, ","), "q=", 2);
        if (!quality || strtod(quality + 2, NULL) > 0)
            return true;
    }
    return false;
}
