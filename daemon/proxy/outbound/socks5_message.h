/* The two messages that a SOCKS5 client sends (RFC 1928). */
#pragma once

#include "mesh/route/route.h"

#include <openssl/bytestring.h>

enum {
    SOCKS5_VERSION = 5,
    SOCKS5_MOST_MESSAGE_BYTES = 262,
};

/* A reply code, or SOCKS5_NEED_MORE. */
enum socks5_result {
    SOCKS5_NEED_MORE = -1,
    SOCKS5_OK = 0x00,
    SOCKS5_GENERAL_FAILURE = 0x01,
    SOCKS5_NOT_ALLOWED = 0x02,
    SOCKS5_HOST_UNREACHABLE = 0x04,
    SOCKS5_CONNECTION_REFUSED = 0x05,
    SOCKS5_NOT_SUPPORTED = 0x07,
    SOCKS5_BAD_ADDRESS_TYPE = 0x08,
    SOCKS5_NO_ACCEPTABLE_METHOD = 0xff,
};

struct socks5_target {
    struct address address;
    char hostname[HOSTNAME_SIZE]; /* "" if the client gave an IP */
};

/* On SOCKS5_OK, `input` has moved past the message. */
enum socks5_result socks5_read_greeting(CBS *input);
enum socks5_result socks5_read_request(CBS *input, struct socks5_target *out);
