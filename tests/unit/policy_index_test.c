/* A long list, searched by bisection, gives what its entries give one by one. */
#include "base/dice.h"
#include "mesh/authz/policy_index.h"
#include "unit.h"

enum {
    MOST_ENTRIES = 40,
    TEXT_SIZE = 5,
    ROUNDS = 2000,
    PROBES = 40,
};

static uint64_t dice = 5;

static size_t below(size_t limit)
{
    return dice_next(&dice) % limit;
}

/* Few letters and few bits, so that entries often cover one another. */
static const char *random_text(char out[TEXT_SIZE])
{
    size_t length = below(20) == 0 ? 0 : 1 + below(TEXT_SIZE - 1);
    for (size_t i = 0; i < length; i++)
        out[i] = "ab\xff"[below(3)];
    out[length] = '\0';
    return out;
}

static struct ip random_ip(void)
{
    struct ip ip = ip_wildcard(below(2));
    ip.bytes[below(8) == 0 && !ip_is_v4(&ip) ? 0 : 14] = (uint8_t)below(4);
    ip.bytes[15] = (uint8_t)below(256);
    return ip;
}

static struct policy_term random_entry(enum term_kind kind, char texts[2][TEXT_SIZE])
{
    struct policy_term entry = {.kind = (uint8_t)kind, .span = 1};
    if (kind == TERM_RANGE) {
        entry.range.ip = random_ip();
        size_t most = ip_is_v4(&entry.range.ip) ? 32 : 128;
        entry.range.length = (uint8_t)(most - below(below(30) == 0 ? most + 1 : 8));
    } else if (kind == TERM_PORT) {
        entry.port = (uint16_t)below(60);
    } else if (kind <= TERM_ACCOUNT) {
        entry.text = random_text(texts[0]);
        entry.account = kind == TERM_ACCOUNT ? random_text(texts[1]) : NULL;
    }
    return entry;
}

static bool any_alone_has(const struct policy_term *field, const struct policy_probe *probe)
{
    POLICY_CHILDREN (entry, field) {
        struct policy_term alone[] = {{.kind = TERM_FIELD, .span = 2}, *entry};
        assert_true(policy_index_make(alone));
        if (policy_field_has(alone, probe))
            return true;
    }
    return false;
}

static void the_index_agrees_with_a_walk(void **state UNUSED)
{
    size_t found = 0;
    for (int round = 0; round < ROUNDS; round++) {
        char texts[1 + MOST_ENTRIES][2][TEXT_SIZE];
        enum term_kind usual = below(TERM_FIELD);
        struct policy_term field[1 + MOST_ENTRIES] = {{.kind = TERM_FIELD}};
        field->span = (uint32_t)(10 + below(MOST_ENTRIES - 9));
        for (size_t i = 1; i < field->span; i++)
            field[i] = random_entry(below(4) ? usual : below(TERM_FIELD), texts[i]);
        assert_true(policy_index_make(field));
        assert_non_null(field->index);
        for (int i = 0; i < PROBES; i++) {
            struct ip ip = random_ip();
            const char *text = random_text(texts[0][0]);
            const char *account = random_text(texts[0][1]);
            struct policy_probe probe = {below(4) ? usual : below(TERM_FIELD),
                                         {below(20) ? text : NULL, 0},
                                         {account, strlen(account)},
                                         &ip,
                                         (uint16_t)below(60)};
            probe.text.length = probe.text.bytes ? strlen(text) : 0;
            bool expected = any_alone_has(field, &probe);
            assert_int_equal(policy_field_has(field, &probe), expected);
            found += expected;
        }
        free(field->index);
    }
    assert_in_range(found, ROUNDS * PROBES / 5, ROUNDS * PROBES * 4 / 5);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(the_index_agrees_with_a_walk)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
