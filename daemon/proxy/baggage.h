/* The headers of a CONNECT that describe its ends. Nothing in them lets a connection in. */
#pragma once

#include "mesh/route/route.h"

enum {
    FORWARDED_SIZE = sizeof "for=\"\";host=" + sizeof(struct address_text) + HOSTNAME_SIZE,
    TRACEPARENT_SIZE = 56,
};

/* The caller frees the result. NULL when out of memory. */
char *baggage_format(const struct workload_labels *labels);
/* A record of what `baggage` says, with `identity` (which may be NULL). NULL when out of memory. */
const struct workload *baggage_parse(const char *baggage, const char *identity);

/* `host` may be NULL. */
void forwarded_format(char out[FORWARDED_SIZE], const struct address *client, const char *host);
/* The first host= of the header, without quotes. False if it has none. */
bool forwarded_parse_host(const char *forwarded, char out[HOSTNAME_SIZE]);
/* The first for= of the header. False unless it is an IP and a port. */
bool forwarded_parse_client(const char *forwarded, struct address *out);

void traceparent_format(char out[TRACEPARENT_SIZE], uint64_t dice);
