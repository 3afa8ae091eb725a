/* IP addresses, ports and ranges as plain values. IPv4 is held in its IPv4-mapped form. */
#pragma once

#include "base/prelude.h"

#include <netinet/in.h>
#include <sys/socket.h>

enum {
    HOSTNAME_SIZE = 256
};

struct ip {
    uint8_t bytes[16];
};

struct address {
    struct ip ip;
    uint16_t port;
};

struct cidr {
    struct ip ip;
    uint8_t length; /* in bits of the address's own family */
};

union socket_address {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
};

/* Returned by value, so `ip_text(&ip).text` can be an argument. */
struct address_text {
    char text[INET6_ADDRSTRLEN + sizeof "[]:65535"];
};

static inline bool ip_equal(const struct ip *a, const struct ip *b)
{
    return memcmp(a, b, sizeof *a) == 0;
}

static inline bool address_equal(const struct address *a, const struct address *b)
{
    return a->port == b->port && ip_equal(&a->ip, &b->ip);
}

bool ip_is_v4(const struct ip *ip);
bool ip_is_loopback(const struct ip *ip);
struct ip ip_loopback(bool v4);
struct ip ip_wildcard(bool v4);
/* False unless `length` is 4 or 16. */
bool ip_from_bytes(const uint8_t *bytes, size_t length, struct ip *out);
/* The 4 or 16 bytes of the wire form, which point into `ip`. */
const uint8_t *ip_to_bytes(const struct ip *ip, size_t *length);
bool ip_parse(const char *text, struct ip *out);
struct address_text ip_text(const struct ip *ip);

/* Decimal digits only, 0 to 65535. */
bool port_parse(const char *text, uint16_t *out);
/* Splits "HOST:PORT" or "[HOST]:PORT". False if a part is missing or the host does not fit. */
bool address_split(const char *text, char *host, size_t host_size, uint16_t *port);
/* "10.0.0.1:80" or "[fd00::1]:80". */
bool address_parse(const char *text, struct address *out);
struct address_text address_text(const struct address *address);
struct address address_from_socket(const union socket_address *socket_address);
socklen_t address_to_socket(const struct address *address, union socket_address *out);

/* "10.0.0.0/8", or a bare address for one host. */
bool cidr_parse(const char *text, struct cidr *out);
/* Its lowest address. */
struct ip cidr_first(const struct cidr *cidr);

/* A range holds addresses of its own family only. */
bool cidr_contains(const struct cidr *cidr, const struct ip *ip);
struct address_text cidr_text(const struct cidr *cidr);
