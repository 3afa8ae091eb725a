/* One query to one name server. Each has a socket of its own, so the kernel picks a fresh random
 * port and drops datagrams from anyone else. A c-ares channel would keep one port, and cost 70 KB
 * for each pod. */
#pragma once

#include "base/queue.h"
#include "dns/dns_message.h"
#include "io/socket.h"
#include "io/worker.h"

/* Zero it, and set the first five. Both callbacks run from the loop, and must end the exchange. */
struct dns_exchange {
    /* `reply` matches the question, and lasts until that end. */
    void (*on_reply)(struct dns_exchange *exchange, const uint8_t *reply, size_t length);
    void (*on_failed)(struct dns_exchange *exchange, const char *cause);
    void *context;
    const struct dns_question *question;
    struct address server;

    struct buffer query; /* with our id */
    ev_io socket;
    struct queue output; /* TCP only */
    struct buffer input;
};

/* `source` may be NULL. False, with errno, if the exchange has failed at once. */
bool dns_exchange_start(struct dns_exchange *exchange, const struct place *place,
                        const struct ip *source);

bool dns_exchange_is_running(const struct dns_exchange *exchange);

/* Sends a datagram again, if that is harmless. */
void dns_exchange_resend(const struct dns_exchange *exchange);

/* May be repeated. */
void dns_exchange_end(struct dns_exchange *exchange);
