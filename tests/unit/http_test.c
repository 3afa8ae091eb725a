#include "admin/http_request.h"
#include "admin/http_response.h"

#include <setjmp.h>
#include <stdarg.h>
#include <string.h>
#include <zlib.h>

#include <cmocka.h>

static struct http_request request;

/* One byte at a time, so that every name and value is split. */
static enum http_status feed(const char *text)
{
    http_request_free(&request);
    http_request_init(&request);
    enum http_status status = 0;
    while (*text && status == 0)
        status = http_request_feed(&request, text++, 1);
    return status;
}

static void assert_parameter(const char *key, const char *wanted)
{
    struct buffer value = {0};
    assert_true(http_request_parameter(&request, key, &value));
    assert_string_equal((char *)value.data, wanted);
    buffer_free(&value);
}

static void paths_match_whole(UNUSED void **state)
{
    assert_int_equal(feed("GET http://node/metrics?x HTTP/1.1\r\n\r\n"), HTTP_STATUS_OK);
    assert_true(http_request_path_is(&request, "/metrics"));
    assert_false(http_request_path_is(&request, "/metric"));
    assert_false(http_request_path_is(&request, "/metrics/"));
}

static void parameters_are_decoded(UNUSED void **state)
{
    feed("POST /?levels=x&level=a%3Db,c=d+e&reset&odd=%4%00%zz%41&last=%4#no&hidden "
         "HTTP/1.1\r\n\r\n");
    assert_parameter("level", "a=b,c=d e");
    assert_parameter("reset", "");
    assert_parameter("odd", "%4%00%zzA");
    assert_parameter("last", "%4");
    assert_false(http_request_parameter(&request, "hidden", NULL));
    feed("POST /level HTTP/1.1\r\n\r\n");
    assert_false(http_request_parameter(&request, "/level", NULL));
}

static void accept_headers_are_lists_with_qualities(UNUSED void **state)
{
    feed("GET / HTTP/1.1\r\nEmpty:\r\nACCEPT-encoding: br;q=0, x-zstd\r\nAccept: a/b;v=1;q=0.5\r\n"
         "X-Accept: c/d\r\nAccept-Encoding: GZip ;q=1\r\n\r\n");
    assert_true(http_request_accepts(&request, HTTP_ACCEPT_ENCODING, "gzip"));
    assert_false(http_request_accepts(&request, HTTP_ACCEPT_ENCODING, "br"));
    assert_false(http_request_accepts(&request, HTTP_ACCEPT_ENCODING, "zstd"));
    assert_true(http_request_accepts(&request, HTTP_ACCEPT, "a/b"));
    assert_false(http_request_accepts(&request, HTTP_ACCEPT, "c/d"));
}

static void bad_and_oversized_requests_are_refused(UNUSED void **state)
{
    assert_int_equal(feed("GET / HTTP/1.1\r\n"), 0);
    assert_int_equal(feed("\x16\3\1"), HTTP_STATUS_BAD_REQUEST);
    assert_int_equal(feed("POST / HTTP/1.1\r\nContent-Length: -1\r\n\r\n"),
                     HTTP_STATUS_BAD_REQUEST);
    assert_int_equal(feed("CONNECT node:80 HTTP/1.1\r\n\r\n"), HTTP_STATUS_BAD_REQUEST);
    static char large[HTTP_MOST_REQUEST_BYTES + 1] = "GET /";
    memset(large + 5, 'a', sizeof large - 6);
    assert_int_equal(feed(large), HTTP_STATUS_PAYLOAD_TOO_LARGE);
}

enum {
    LINES = 50000
};
static unsigned lines_made;
static unsigned sources_freed;

static bool produce_line(UNUSED struct http_source *source, struct buffer *body)
{
    buffer_printf(body, "line %u\n", lines_made);
    return ++lines_made < LINES;
}

static void free_source(UNUSED struct http_source *source)
{
    sources_freed++;
}

static int on_body(http_parser *parser, const char *bytes, size_t length)
{
    return !buffer_append(parser->data, bytes, length);
}

/* The body as a client gets it. */
static struct buffer body_of(struct http_response *response, size_t *pieces)
{
    struct buffer wire = {0};
    struct buffer body = {0};
    for (*pieces = 1; http_response_next(response, &wire);)
        ++*pieces;
    http_response_free(response);
    http_parser parser;
    http_parser_init(&parser, HTTP_RESPONSE);
    parser.data = &body;
    const http_parser_settings callbacks = {.on_body = on_body};
    http_parser_execute(&parser, &callbacks, (char *)wire.data, wire.length);
    http_parser_execute(&parser, &callbacks, NULL, 0);
    assert_int_equal(HTTP_PARSER_ERRNO(&parser), HPE_OK);
    buffer_free(&wire);
    return body;
}

static void gunzip(struct buffer *body, size_t most)
{
    struct buffer plain = {0};
    z_stream stream = {.next_in = body->data,
                       .avail_in = (uInt)body->length,
                       .next_out = buffer_extend(&plain, most),
                       .avail_out = (uInt)most};
    assert_int_equal(inflateInit2(&stream, 16 + MAX_WBITS), Z_OK);
    assert_int_equal(inflate(&stream, Z_FINISH), Z_STREAM_END);
    plain.length = stream.total_out;
    inflateEnd(&stream);
    buffer_free(body);
    *body = plain;
}

static void large_bodies_go_out_in_pieces_in_every_form(UNUSED void **state)
{
    struct http_source source = {.produce = produce_line, .free = free_source};
    struct buffer wanted = {0};
    while (produce_line(&source, &wanted))
        continue;
    for (unsigned form = 0; form < 8; form++) {
        struct http_response response = {
            .status = HTTP_STATUS_OK, .compress = form & 1, .may_chunk = form & 2};
        lines_made = 0;
        if (form & 4)
            response.source = &source;
        else
            buffer_append(&response.body, wanted.data, wanted.length);
        size_t pieces;
        struct buffer body = body_of(&response, &pieces);
        if (form & 1)
            gunzip(&body, wanted.length + 1);
        assert_true(pieces > wanted.length / (64 * KIB));
        assert_int_equal(body.length, wanted.length);
        assert_memory_equal(body.data, wanted.data, wanted.length);
        buffer_free(&body);
    }
    assert_int_equal(sources_freed, 4);
    buffer_free(&wanted);
}

static void a_body_that_ran_out_of_memory_is_a_503(UNUSED void **state)
{
    struct http_response response = {.status = HTTP_STATUS_OK, .body.failed = true};
    struct buffer wire = {0};
    assert_false(http_response_next(&response, &wire));
    assert_memory_equal(wire.data, "HTTP/1.1 503 ", 13);
    http_response_free(&response);
    buffer_free(&wire);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(paths_match_whole),
        cmocka_unit_test(parameters_are_decoded),
        cmocka_unit_test(accept_headers_are_lists_with_qualities),
        cmocka_unit_test(bad_and_oversized_requests_are_refused),
        cmocka_unit_test(large_bodies_go_out_in_pieces_in_every_form),
        cmocka_unit_test(a_body_that_ran_out_of_memory_is_a_503),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
