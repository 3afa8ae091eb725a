/* A SOCKS5 greeting and request. An accepted message is bounded, and any less of it must wait. */
#include "fuzz.h"
#include "proxy/outbound/socks5_message.h"

static enum socks5_result read_message(CBS *input, bool is_request)
{
    struct socks5_target target = {0};
    enum socks5_result result =
        is_request ? socks5_read_request(input, &target) : socks5_read_greeting(input);
    REQUIRE(memchr(target.hostname, '\0', sizeof target.hostname));
    return result;
}

static bool check_message(CBS *input, bool is_request)
{
    const uint8_t *start = CBS_data(input);
    size_t available = CBS_len(input);
    enum socks5_result result = read_message(input, is_request);
    REQUIRE(result != SOCKS5_NEED_MORE || available < SOCKS5_MOST_MESSAGE_BYTES);
    for (size_t length = 0; result == SOCKS5_OK && length < available - CBS_len(input); length++) {
        CBS part;
        CBS_init(&part, start, length);
        REQUIRE(read_message(&part, is_request) == SOCKS5_NEED_MORE);
    }
    return result == SOCKS5_OK;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    CBS input;
    CBS_init(&input, data, size);
    if (check_message(&input, false))
        check_message(&input, true);
    return 0;
}
