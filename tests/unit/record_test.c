#include "base/dice.h"
#include "record_forger.h"
#include "unit.h"

#include <openssl/ssl.h>
#include <stdlib.h>
#include <string.h>

/* RFC 8448, section 3. */
static const char CLIENT_SECRET[] =
    "9e40646ce79a7f9dc05af8889bce6552875afa0b06df0087f792ebb7c17504a5";
static const char SERVER_SECRET[] =
    "a11af9f05531f856ad47116b45a950328204b4f44bfb6b3a4b4f1f3fcb631643";
static const char CLIENT_RECORDS[] = /* data, close_notify */
    "1703030043a23f7054b62c94d0affafe8228ba55cbefacea42f914aa66bcab3f2b9819a8a5b46b395bd54a9a20"
    "441e2b62974e1f5a6292a2977014bd1e3deae63aeebb21694915e4"
    "1703030013c9872760655666b74d7ff1153efd6db6d0b0e3";
static const char SERVER_RECORDS[] = /* a ticket, data, close_notify */
    "17030300de3a6b8f90414a97d6959c3487680de5134a2b240e6cffac116e95d41d6af8f6b580dcf3d11d63c758"
    "db289a015940252f55713e061dc13e078891a38efbcf5753ad8ef170ad3c7353d16d9da773b9ca7f2b9fa1b6c0"
    "d4a3d03f75e09c30ba1e62972ac46f75f7b981be63439b2999ce13064615139891d5e4c5b406f16e3fc181a77c"
    "a475840025db2f0a77f81b5ab05b94c01346755f69232c86519d86cbeeac87aac347d143f9605d64f650db4d02"
    "3e70e952ca49fe5137121c74bc2697687e248746d6df353005f3bce18696129c8153556b3b6c6779b37bf15985"
    "684f"
    "17030300432e937e11ef4ac740e538ad36005fc4a46932fc3225d05f82aa1b36e30efaf97d90e6dffc602dcb50"
    "1a59a8fcc49c4bf2e5f0a21c0047c2abf332540dd032e167c2955d"
    "1703030013b58fd67166ebf599d24720cfbe7efa7a8864a9";

static struct record_layer client;
static struct record_layer server;
static struct buffer wire;
static struct record_fault fault;
static uint8_t output[4 * RECORD_MOST_BODY];
static size_t produced;

static size_t from_hex(const char *hex, uint8_t *out)
{
    size_t length = strlen(hex) / 2;
    for (size_t i = 0; i < length; i++)
        out[i] = (uint8_t)strtoul((char[]){hex[2 * i], hex[2 * i + 1], 0}, NULL, 16);
    return length;
}

static void start(uint16_t suite_id)
{
    const struct cipher_suite *suite = cipher_suite_find(suite_id);
    uint8_t client_secret[CIPHER_MOST_SECRET] = {0};
    uint8_t server_secret[CIPHER_MOST_SECRET] = {0};
    from_hex(CLIENT_SECRET, client_secret);
    from_hex(SERVER_SECRET, server_secret);
    client = (struct record_layer){.suite = suite};
    server = (struct record_layer){.suite = suite, .is_server = true};
    assert_true(record_keys_set(&client.write, suite, client_secret, 0));
    assert_true(record_keys_set(&server.read, suite, client_secret, 0));
    assert_true(record_keys_set(&server.write, suite, server_secret, 0));
    assert_true(record_keys_set(&client.read, suite, server_secret, 0));
}

/* Gives all of `wire` to `layer`. */
static enum record_status deliver(struct record_layer *layer)
{
    size_t consumed = 0;
    produced = 0;
    enum record_status status =
        record_open(layer, wire.data, wire.length, &consumed, output, &produced, &fault);
    if (status == RECORD_OK)
        assert_int_equal(consumed, wire.length);
    buffer_free(&wire);
    return status;
}

static void seal(struct record_layer *layer, const void *data, size_t length)
{
    size_t before = wire.length;
    uint8_t *room = buffer_extend(&wire, length + 8 * RECORD_OVERHEAD);
    wire.length = before + record_seal(layer, data, length, room);
}

static void check_trace(struct record_layer *writer, struct record_layer *reader, const char *hex,
                        size_t ticket_size)
{
    uint8_t trace[512];
    uint8_t payload[50];
    size_t length = from_hex(hex, trace);
    for (size_t i = 0; i < sizeof payload; i++)
        payload[i] = (uint8_t)i;
    buffer_append(&wire, trace, ticket_size);
    writer->write.sequence = ticket_size > 0;
    seal(writer, payload, sizeof payload);
    assert_true(
        record_seal_alert(writer, SSL_AD_CLOSE_NOTIFY, buffer_extend(&wire, RECORD_ALERT_SIZE)));
    assert_int_equal(wire.length, length);
    assert_memory_equal(wire.data, trace, length);
    assert_int_equal(deliver(reader), RECORD_CLOSED);
    assert_int_equal(produced, sizeof payload);
    assert_memory_equal(output, payload, sizeof payload);
}

static void rfc_8448_is_matched_byte_for_byte(UNUSED void **state)
{
    start(0x1301);
    check_trace(&client, &server, CLIENT_RECORDS, 0);
    check_trace(&server, &client, SERVER_RECORDS, 227);
}

static void each_suite_answers_a_key_update_before_its_next_data(UNUSED void **state)
{
    static uint8_t data[2 * RECORD_MOST_PLAINTEXT + 1] = {1, 2, 3};
    for (uint16_t suite = 0x1301; suite <= 0x1303; suite++) {
        start(suite);
        for (int i = 0; i < 2; i++) {
            forge_record(&client.write, SSL3_RT_HANDSHAKE, "\x18\0\0\1\1", 5, 0, &wire);
            forge_next_keys(&client.write, client.suite);
        }
        seal(&client, data, sizeof data);
        assert_int_equal(deliver(&server), RECORD_OK);
        assert_int_equal(produced, sizeof data);
        assert_memory_equal(output, data, sizeof data);

        seal(&server, "a", 1);
        seal(&server, "b", 1);
        assert_int_equal(wire.length, 5 + 2 + 3 * RECORD_OVERHEAD); /* one answer to both */
        assert_int_equal(deliver(&client), RECORD_OK);
        assert_memory_equal(output, "ab", 2);
        assert_false(client.update_owed);
    }
}

static void keys_change_before_the_record_limit(UNUSED void **state)
{
    start(0x1301);
    client.write.sequence = server.read.sequence = RECORD_REKEY_AFTER - 1;
    seal(&client, "a", 1);
    assert_int_equal(client.write.sequence, RECORD_REKEY_AFTER);
    seal(&client, "b", 1);
    assert_int_equal(client.write.sequence, 1);
    assert_int_equal(deliver(&server), RECORD_OK);
    assert_int_equal(produced, 2);
    assert_memory_equal(output, "ab", 2);
}

static void a_sequence_number_never_wraps(UNUSED void **state)
{
    start(0x1301);
    client.write.sequence = server.read.sequence = UINT64_MAX;
    assert_int_equal(record_seal(&client, (const uint8_t *)"a", 1, output), 0);
    forge_record(&client.write, SSL3_RT_APPLICATION_DATA, "a", 1, 0, &wire);
    assert_int_equal(deliver(&server), RECORD_FAULT);
}

static void a_bad_record_gets_its_alert_and_spares_earlier_data(UNUSED void **state)
{
    static const struct {
        const char *content;
        size_t length;
        size_t padding;
        uint8_t type;
        uint8_t alert;
    } cases[] = {
        {"", 0, 9, 0, SSL_AD_UNEXPECTED_MESSAGE},
        {"\1", 1, 0, SSL3_RT_CHANGE_CIPHER_SPEC, SSL_AD_UNEXPECTED_MESSAGE},
        {"a", 1, RECORD_MOST_PLAINTEXT, SSL3_RT_APPLICATION_DATA, SSL_AD_RECORD_OVERFLOW},
        {"a", 1, RECORD_MOST_BODY, SSL3_RT_APPLICATION_DATA, SSL_AD_RECORD_OVERFLOW},
        {"\1\0\0", 3, 0, SSL3_RT_ALERT, SSL_AD_DECODE_ERROR},
        {"", 0, 0, SSL3_RT_HANDSHAKE, SSL_AD_UNEXPECTED_MESSAGE},
        {"\x18\0\0\2\0\0", 6, 0, SSL3_RT_HANDSHAKE, SSL_AD_DECODE_ERROR},
        {"\x18\0\0\1\2", 5, 0, SSL3_RT_HANDSHAKE, SSL_AD_ILLEGAL_PARAMETER},
        {"\x18\0\0\1\0\x18", 6, 0, SSL3_RT_HANDSHAKE, SSL_AD_UNEXPECTED_MESSAGE},
        {"\x18\0", 2, 0, SSL3_RT_HANDSHAKE, SSL_AD_UNEXPECTED_MESSAGE}, /* then data */
        {"\x0d\0\0\1\0", 5, 0, SSL3_RT_HANDSHAKE, SSL_AD_UNEXPECTED_MESSAGE},
        {"\4\0\x40\1", 4, 0, SSL3_RT_HANDSHAKE, SSL_AD_DECODE_ERROR},
    };
    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
        start(0x1301);
        forge_record(&server.write, SSL3_RT_APPLICATION_DATA, "ok", 2, RECORD_MOST_PLAINTEXT - 2,
                     &wire);
        forge_record(&server.write, cases[i].type, cases[i].content, cases[i].length,
                     cases[i].padding, &wire);
        seal(&server, "late", 4);
        assert_int_equal(deliver(&client), RECORD_FAULT);
        assert_int_equal(fault.alert, cases[i].alert);
        assert_int_equal(produced, 2);
        assert_memory_equal(output, "ok", 2);
    }
}

static void a_short_or_replayed_record_fails_authentication(UNUSED void **state)
{
    start(0x1301);
    seal(&client, "a", 1);
    client.write.sequence = 0;
    seal(&client, "a", 1);
    assert_int_equal(deliver(&server), RECORD_FAULT);
    assert_int_equal(fault.alert, SSL_AD_BAD_RECORD_MAC);
    assert_int_equal(produced, 1);

    buffer_append(&wire, "\x17\3\3\0\1x", 6);
    assert_int_equal(deliver(&client), RECORD_FAULT);
    assert_int_equal(fault.alert, SSL_AD_BAD_RECORD_MAC);
}

static void records_without_data_are_bounded(UNUSED void **state)
{
    static const struct {
        uint8_t type;
        const char *content;
        size_t length;
    } kinds[] = {
        {SSL3_RT_APPLICATION_DATA, "", 0},
        {SSL3_RT_ALERT, "\1\x5a", 2},
        {SSL3_RT_HANDSHAKE, "\4\0\0\1x", 5},
    };
    for (size_t kind = 0; kind < ARRAY_LENGTH(kinds); kind++) {
        start(0x1301);
        for (int count = RECORD_MOST_FRUITLESS; count <= RECORD_MOST_FRUITLESS + 1; count++) {
            seal(&server, "a", 1);
            for (int i = 0; i < count; i++)
                forge_record(&server.write, kinds[kind].type, kinds[kind].content,
                             kinds[kind].length, 0, &wire);
            assert_int_equal(deliver(&client),
                             count > RECORD_MOST_FRUITLESS ? RECORD_FAULT : RECORD_OK);
            assert_int_equal(produced, 1);
        }
    }
}

static void random_records_are_read_as_boringssl_reads_them(UNUSED void **state)
{
    uint64_t seed = 8446;
    unsigned endings[RECORD_FAULT + 1] = {0};
    for (int round = 0; round < 1500; round++) {
        uint8_t script[120];
        for (size_t i = 0; i < sizeof script; i++)
            script[i] = (uint8_t)dice_next(&seed);
        endings[compare_with_ssl_read(script, dice_next(&seed) % sizeof script)]++;
    }
    assert_true(endings[RECORD_OK] > 100);
    assert_true(endings[RECORD_CLOSED] > 10);
    assert_true(endings[RECORD_FAULT] > 100);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(rfc_8448_is_matched_byte_for_byte),
        cmocka_unit_test(each_suite_answers_a_key_update_before_its_next_data),
        cmocka_unit_test(keys_change_before_the_record_limit),
        cmocka_unit_test(a_sequence_number_never_wraps),
        cmocka_unit_test(a_bad_record_gets_its_alert_and_spares_earlier_data),
        cmocka_unit_test(a_short_or_replayed_record_fails_authentication),
        cmocka_unit_test(records_without_data_are_bounded),
        cmocka_unit_test(random_records_are_read_as_boringssl_reads_them),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
