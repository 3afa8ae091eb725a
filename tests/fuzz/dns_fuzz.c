/* A query, after its length in two bytes, and then a name server's reply. Whatever we answer fits
 * the client's limit, and libc can read what we wrote ourselves. */
#include "dns/dns_message.h"
#include "dns/dns_ttl.h"
#include "fuzz.h"

#include <openssl/bytestring.h>

enum {
    ADDRESSES = 40 /* more than a plain datagram holds */
};

static void check_reply(const struct dns_question *question, struct buffer *reply, bool is_ours)
{
    ns_msg message;
    REQUIRE(reply->length <= question->reply_limit || (question->is_foreign && !is_ours));
    REQUIRE(memcmp(reply->data, question->query, 2) == 0);
    REQUIRE(!dns_is_query(reply->data, reply->length));
    REQUIRE(!is_ours || ns_initparse(reply->data, (int)reply->length, &message) == 0);
    buffer_free(reply);
}

/* A reply that is kept still parses, and is never good for longer once it has aged. */
static void check_keeping(const CBS *upstream)
{
    size_t length = CBS_len(upstream);
    uint8_t *kept = malloc(length);
    REQUIRE(kept);
    memcpy(kept, CBS_data(upstream), length);
    uint32_t ttl_s = dns_ttl_prepare(kept, &length);
    REQUIRE(length <= CBS_len(upstream));
    if (ttl_s > 0) {
        ns_msg message;
        REQUIRE(ns_initparse(kept, (int)length, &message) == 0);
        dns_ttl_age(kept, length, 1);
        REQUIRE(dns_ttl_prepare(kept, &length) <= ttl_s);
    }
    free(kept);
}

static void answer(const uint8_t *query, size_t length, bool over_tcp, const CBS *upstream)
{
    struct dns_question question;
    struct buffer reply = {0};
    char name[256];
    ns_rcode code = dns_read_query(query, length, over_tcp, &question);
    dns_write_error(&question, code, &reply);
    check_reply(&question, &reply, true);
    if (code != ns_r_noerror)
        return;
    bool v4 = question.type == ns_t_a;
    if (dns_question_name(&question, name, sizeof name) && (v4 || question.type == ns_t_aaaa)) {
        struct ip ips[ADDRESSES];
        for (size_t i = 0; i < ADDRESSES; i++)
            ips[i] = ip_loopback(v4);
        dns_write_addresses(&question, length % 2 ? name : NULL, ips, ADDRESSES, &reply);
        check_reply(&question, &reply, true);
    }
    if (dns_reply_matches(&question, ns_get16(query), CBS_data(upstream), CBS_len(upstream))) {
        struct ip ips[2];
        dns_reply_addresses(CBS_data(upstream), CBS_len(upstream), v4, ips, ARRAY_LENGTH(ips));
        dns_write_forwarded(&question, CBS_data(upstream), CBS_len(upstream), &reply);
        check_reply(&question, &reply, false);
        check_keeping(upstream);
        dns_write_key(&question, &reply);
        buffer_free(&reply);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    CBS input, query;
    CBS_init(&input, data, size);
    if (!CBS_get_u16_length_prefixed(&input, &query) ||
        !dns_is_query(CBS_data(&query), CBS_len(&query)))
        return 0;
    uint8_t *alone = malloc(CBS_len(&query)); /* so that a read past its end shows */
    REQUIRE(alone);
    memcpy(alone, CBS_data(&query), CBS_len(&query));
    answer(alone, CBS_len(&query), false, &input);
    answer(alone, CBS_len(&query), true, &input);
    free(alone);
    return 0;
}
