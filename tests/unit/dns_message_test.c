#include "base/dice.h"
#include "dns/dns_message.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>

#include <cmocka.h>

#define HEADER(flags, questions, additional) "\x12\x34" flags "\0" questions "\0\0\0\0\0" additional
#define WEB_A "\3WeB\0\0\1\0\1"
#define OPT(size, version) "\0\0\x29" size "\0" version "\x80\0\0\0"
#define PLAIN_QUERY HEADER("\1\0", "\1", "\0") WEB_A
#define EDNS_QUERY(size) HEADER("\1\0", "\1", "\1") WEB_A OPT(size, "\0")
#define BYTES(text) (const uint8_t *)(text), sizeof(text) - 1

static struct ip many_ips[1024];

static struct dns_question question_of(const uint8_t *bytes, size_t length, bool over_tcp)
{
    struct dns_question question;
    assert_int_equal(dns_read_query(bytes, length, over_tcp, &question), ns_r_noerror);
    return question;
}

static ns_rcode fault_of(const uint8_t *bytes, size_t length)
{
    return dns_read_query(bytes, length, false, &(struct dns_question){0});
}

static ns_msg parsed(const struct buffer *reply)
{
    ns_msg message;
    assert_int_equal(ns_initparse(reply->data, (int)reply->length, &message), 0);
    return message;
}

static void assert_bytes(struct buffer *got, const uint8_t *wanted, size_t length)
{
    assert_int_equal(got->length, length);
    assert_memory_equal(got->data, wanted, length);
    buffer_free(got);
}

static void replies_and_fragments_are_not_queries(UNUSED void **state)
{
    assert_true(dns_is_query(BYTES(PLAIN_QUERY)));
    assert_false(dns_is_query((const uint8_t *)PLAIN_QUERY, NS_HFIXEDSZ - 1));
    assert_false(dns_is_query(BYTES(HEADER("\x81\0", "\1", "\0") WEB_A)));
}

static void each_fault_has_its_code(UNUSED void **state)
{
    assert_int_equal(fault_of(BYTES(HEADER("\1\0", "\0", "\0"))), ns_r_formerr);
    assert_int_equal(fault_of(BYTES(HEADER("\1\0", "\2", "\0") WEB_A WEB_A)), ns_r_formerr);
    assert_int_equal(fault_of(BYTES(PLAIN_QUERY "x")), ns_r_formerr);
    assert_int_equal(fault_of(BYTES(HEADER("\1\0", "\1", "\0") "\xc0\x0c\0\1\0\1")), ns_r_formerr);
    assert_int_equal(fault_of(BYTES(HEADER("\1\0", "\1", "\0") "\xc0\x04\0\1\0\1")), ns_r_formerr);
    assert_int_equal(
        fault_of(BYTES(HEADER("\1\0", "\1", "\2") WEB_A OPT("\4\0", "\0") OPT("\4\0", "\0"))),
        ns_r_formerr);
    assert_int_equal(fault_of(BYTES(HEADER("\1\0", "\1", "\1") WEB_A OPT("\4\0", "\1"))),
                     ns_r_badvers);
    assert_int_equal(fault_of(BYTES(HEADER("\x28\0", "\1", "\0") WEB_A)), ns_r_notimpl);
    assert_int_equal(fault_of(BYTES(HEADER("\1\0", "\1", "\0") "\3web\0\0\xfc\0\1")), ns_r_notimpl);
    for (size_t length = NS_HFIXEDSZ; length < sizeof EDNS_QUERY("\4\0") - 1; length++)
        assert_int_equal(fault_of((const uint8_t *)EDNS_QUERY("\4\0"), length), ns_r_formerr);
}

static void only_plain_hostnames_have_a_name(UNUSED void **state)
{
    char name[256];
    struct dns_question question = question_of(BYTES(PLAIN_QUERY), false);
    assert_true(dns_question_name(&question, name, sizeof name));
    assert_string_equal(name, "WeB");
    question = question_of(BYTES(HEADER("\1\0", "\1", "\0") "\3a.b\0\0\1\0\1"), false);
    assert_false(dns_question_name(&question, name, sizeof name));
    question = question_of(BYTES(HEADER("\1\0", "\1", "\0") "\4web\0\0\0\1\0\1"), false);
    assert_false(dns_question_name(&question, name, sizeof name));
    question = question_of(BYTES(HEADER("\1\0", "\1", "\0") "\0\0\1\0\1"), false);
    assert_false(dns_question_name(&question, name, sizeof name));
}

static void an_alias_owns_the_addresses(UNUSED void **state)
{
    struct dns_question question = question_of(BYTES(PLAIN_QUERY), false);
    struct buffer reply = {0};
    dns_write_addresses(&question, "db.x", many_ips, 1, &reply);
    assert_bytes(&reply, BYTES("\x12\x34\x85\x80\0\1\0\2\0\0\0\0" WEB_A
                               "\xc0\x0c\0\5\0\1\0\0\0\x1e\0\6\2db\1x\0"
                               "\xc0\x21\0\1\0\1\0\0\0\x1e\0\4\x0a\0\0\0"));
}

static void assert_answer_holds(struct dns_question question, size_t offered, size_t held)
{
    struct buffer reply = {0};
    dns_write_addresses(&question, NULL, many_ips, offered, &reply);
    assert_in_range(reply.length, NS_HFIXEDSZ, question.reply_limit);
    assert_int_equal(ns_msg_count(parsed(&reply), ns_s_an), held);
    assert_int_equal(ns_msg_count(parsed(&reply), ns_s_ar), question.edns);
    assert_int_equal(dns_reply_is_cut(reply.data), held < offered);
    struct ip ips[2];
    assert_int_equal(dns_reply_addresses(reply.data, reply.length, true, ips, 2), 2);
    assert_memory_equal(ips, many_ips, sizeof ips);
    assert_int_equal(dns_reply_addresses(reply.data, reply.length, false, ips, 2), 0);
    buffer_free(&reply);
}

static void answers_fit_the_clients_size(UNUSED void **state)
{
    /* 21 bytes before the records, 16 for each, and 11 for EDNS. */
    assert_answer_holds(question_of(BYTES(PLAIN_QUERY), false), 30, 30);
    assert_answer_holds(question_of(BYTES(PLAIN_QUERY), false), 31, 30);
    assert_answer_holds(question_of(BYTES(EDNS_QUERY("\0\1")), false), 1024, 30);
    assert_answer_holds(question_of(BYTES(EDNS_QUERY("\4\0")), false), 1024, 62);
    assert_answer_holds(question_of(BYTES(EDNS_QUERY("\xff\xff")), false), 1024, 254);
    assert_answer_holds(question_of(BYTES(EDNS_QUERY("\4\0")), true), 1024, 1024);
}

static void a_reply_must_answer_the_question(UNUSED void **state)
{
    struct dns_question question = question_of(BYTES(PLAIN_QUERY), false);
    const uint16_t id = 0x1234;
#define REPLY HEADER("\x81\x80", "\1", "\0")
    assert_true(dns_reply_matches(&question, id, BYTES(REPLY "\3web\0\0\1\0\1")));
    assert_false(dns_reply_matches(&question, id + 1, BYTES(REPLY WEB_A)));
    assert_false(dns_reply_matches(&question, id, BYTES(REPLY "\3wab\0\0\1\0\1")));
    assert_false(dns_reply_matches(&question, id, BYTES(REPLY "\3web\0\0\x1c\0\1")));
    assert_false(dns_reply_matches(&question, id, BYTES(REPLY "\3web")));
    assert_false(dns_reply_matches(&question, id, BYTES(PLAIN_QUERY)));
    assert_true(dns_reply_matches(&question, id, BYTES(HEADER("\x81\x05", "\0", "\0"))));
    assert_false(dns_reply_matches(&question, id, BYTES(HEADER("\x81\x03", "\0", "\0"))));
}

static void a_forwarded_reply_gets_the_clients_id_and_case(UNUSED void **state)
{
    struct dns_question question = question_of(BYTES(PLAIN_QUERY), false);
    uint8_t upstream[NS_PACKETSZ + 1] = "\xab\xcd\x85\xa3\0\1\0\0\0\0\0\0\3web\0\0\1\0\1tail";
    struct buffer reply = {0};
    dns_write_forwarded(&question, upstream, 25, &reply);
    assert_bytes(&reply, BYTES(HEADER("\x85\xa3", "\1", "\0") WEB_A "tail"));
    dns_write_forwarded(&question, upstream, sizeof upstream, &reply);
    assert_bytes(&reply, BYTES(HEADER("\x87\xa3", "\1", "\0") WEB_A));
}

static void only_valid_hostnames_become_queries(UNUSED void **state)
{
    struct buffer query = {0};
    assert_false(dns_write_query("", ns_t_a, &query));
    assert_false(dns_write_query("a..b", ns_t_a, &query));
    assert_true(dns_write_query("WeB.", ns_t_a, &query));
    assert_bytes(&query, BYTES("\0\0\1\0\0\1\0\0\0\0\0\0" WEB_A));
}

static void damaged_queries_get_well_formed_replies(UNUSED void **state)
{
    static const uint8_t sample[] = EDNS_QUERY("\4\0");
    uint64_t dice = 53;
    for (int round = 0; round < 50000; round++) {
        size_t length = sizeof sample - 1 - (round % 4 ? 0 : dice_next(&dice) % 20);
        uint8_t *bytes = memcpy(malloc(length), sample, length);
        for (int changes = 0; changes <= round % 3; changes++)
            bytes[dice_next(&dice) % length] = (uint8_t)dice_next(&dice);
        struct dns_question question;
        struct buffer reply = {0};
        ns_rcode code = dns_read_query(bytes, length, false, &question);
        if (code == ns_r_noerror && question.type == ns_t_a)
            dns_write_addresses(&question, "alias", many_ips, 100, &reply);
        else
            dns_write_error(&question, code, &reply);
        assert_in_range(reply.length, NS_HFIXEDSZ, question.reply_limit);
        assert_int_equal(ns_msg_id(parsed(&reply)), ns_get16(bytes));
        buffer_free(&reply);
        free(bytes);
    }
}

int main(void)
{
    for (size_t i = 0; i < ARRAY_LENGTH(many_ips); i++)
        ip_from_bytes((uint8_t[]){10, 0, (uint8_t)(i >> 8), (uint8_t)i}, 4, &many_ips[i]);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(replies_and_fragments_are_not_queries),
        cmocka_unit_test(each_fault_has_its_code),
        cmocka_unit_test(only_plain_hostnames_have_a_name),
        cmocka_unit_test(an_alias_owns_the_addresses),
        cmocka_unit_test(answers_fit_the_clients_size),
        cmocka_unit_test(a_reply_must_answer_the_question),
        cmocka_unit_test(a_forwarded_reply_gets_the_clients_id_and_case),
        cmocka_unit_test(only_valid_hostnames_become_queries),
        cmocka_unit_test(damaged_queries_get_well_formed_replies),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
