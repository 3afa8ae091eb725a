/* A request to an admin port. Whole or byte by byte, an accepted one means the same. */
#include "admin/http_request.h"
#include "fuzz.h"

static bool describe(const uint8_t *data, size_t size, size_t step, struct buffer *out)
{
    struct http_request request;
    http_request_init(&request);
    enum http_status status = 0;
    for (size_t done = 0; done < size && status == 0; done += step)
        status = http_request_feed(&request, (const char *)data + done, step);
    REQUIRE(status != 0 || size < HTTP_MOST_REQUEST_BYTES);
    if (status == HTTP_STATUS_OK) {
        buffer_printf(out, "%d %d %d ", http_request_path_is(&request, "/metrics"),
                      http_request_accepts(&request, HTTP_ACCEPT_ENCODING, "gzip"),
                      http_request_accepts(&request, HTTP_ACCEPT, "text/plain"));
        http_request_parameter(&request, "level", out);
        REQUIRE(strlen((const char *)out->data) == out->length);
    }
    http_request_free(&request);
    return status == HTTP_STATUS_OK;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct buffer whole = {0};
    struct buffer cut = {0};
    if (describe(data, size, size, &whole) && describe(data, size, 1, &cut))
        REQUIRE(strcmp((const char *)whole.data, (const char *)cut.data) == 0);
    buffer_free(&whole);
    buffer_free(&cut);
    return 0;
}
