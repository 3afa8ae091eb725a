/* DNS messages: reading queries, writing replies. No I/O. Writers append to an empty buffer, whose
 * `failed` tells of a lack of memory. */
#pragma once

#include "base/address.h"
#include "base/buffer.h"

#include <arpa/nameser.h>

enum {
    DNS_MOST_DATAGRAM = 4096, /* also the longest query, on either transport */
    DNS_ANSWER_TTL_S = 30,
};

/* What a reply has to agree with. */
struct dns_question {
    const uint8_t *query; /* the caller's bytes */
    size_t query_length;
    size_t question_end; /* the offset past the question; the header's size if there is none */
    size_t reply_limit;
    uint16_t type;
    uint16_t class;
    bool over_tcp;
    bool edns;
    bool dnssec_ok;
    bool has_own_options; /* EDNS options that may change the answer */
    /* An update, a transfer, a signed query or the like, which only its own server can answer. It
     * and its reply pass as they are. */
    bool is_foreign;
};

/* Whether the bytes deserve any reply: they have a header, and are not a reply themselves. */
bool dns_is_query(const uint8_t *bytes, size_t length);
/* For bytes that pass dns_is_query. Returns the error to reply with, or ns_r_noerror. Either way,
 * `out` is fit for the writers below. */
ns_rcode dns_read_query(const uint8_t *query, size_t length, bool over_tcp,
                        struct dns_question *out);
/* Whether dns_read_query would find the bytes, which may be of any length, to be foreign. */
bool dns_is_foreign(const uint8_t *bytes, size_t length);

/* The name asked for, with no final dot. False if it is not a plain hostname. */
bool dns_question_name(const struct dns_question *question, char *out, size_t size);

/* False if `hostname` is not a valid name. */
bool dns_write_query(const char *hostname, uint16_t type, struct buffer *out);
void dns_write_error(const struct dns_question *question, ns_rcode code, struct buffer *out);
/* An authoritative answer. With an `alias`, that name is the CNAME and owns the addresses. What
 * does not fit is left out, and TC is set. */
void dns_write_addresses(const struct dns_question *question, const char *alias,
                         const struct ip *ips, size_t count, struct buffer *out);

/* Whether a name server's `reply` answers the question, which was sent with `id`. */
bool dns_reply_matches(const struct dns_question *question, uint16_t id, const uint8_t *reply,
                       size_t length);
/* A matching reply as it is, but for the client's id and letter case. One that does not fit loses
 * its records, and TC is set. */
void dns_write_forwarded(const struct dns_question *question, const uint8_t *reply, size_t length,
                         struct buffer *out);

/* Appends bytes that are equal for questions that have the same answer. */
void dns_write_key(const struct dns_question *question, struct buffer *out);

/* These take a message with a whole header. */
ns_rcode dns_reply_code(const uint8_t *reply);
bool dns_reply_is_cut(const uint8_t *reply);
bool dns_reply_has_answers(const uint8_t *reply);

/* Whether the server could not say: the code is neither NOERROR nor NXDOMAIN. */
bool dns_reply_is_failure(const uint8_t *reply);
/* Copies up to `most` addresses of one family from the answer section, and returns how many. */
size_t dns_reply_addresses(const uint8_t *reply, size_t length, bool v4, struct ip *out,
                           size_t most);
