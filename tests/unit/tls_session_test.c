#include "base/clock.h"
#include "base/name.h"
#include "identity/revocation.h"
#include "record_forger.h"
#include "test_certs.h"
#include "tls/internal.h"
#include "tls/tls_context.h"
#include "unit.h"

#include <openssl/ssl.h>
#include <stdlib.h>

#define CLIENT "spiffe://td/ns/shop/sa/client"
#define SERVER "spiffe://td/ns/shop/sa/server"
#define FOREIGN "spiffe://elsewhere/ns/shop/sa/client"
#define CERT(...) test_cert_new(&(struct test_cert_spec){.issuer = __VA_ARGS__})

struct end {
    struct tls_session *session;
    enum tls_status status;
    struct buffer unread;
    struct buffer data;
};

static const struct credential *client_credential;
static const struct credential *server_credential;
static struct expected_peer expected;
static struct end client;
static struct end server;

/* Passes on what is in `to->unread`, `step` more bytes at a time. */
static void read_in_steps(struct end *to, size_t step)
{
    for (size_t offered = 0; to->status == TLS_OK && offered < to->unread.length;) {
        offered += MIN(step, to->unread.length - offered);
        size_t consumed;
        size_t produced;
        uint8_t *output = malloc(offered);
        to->status = tls_open(to->session, to->unread.data, offered, &consumed, output, &produced);
        buffer_append(&to->data, output, produced);
        buffer_drop(&to->unread, consumed);
        offered -= consumed;
        free(output);
    }
}

static void take_output(struct end *from, struct end *to)
{
    struct queue wire = {0};
    assert_true(tls_take_output(from->session, &wire));
    queue_take(&wire, buffer_extend(&to->unread, wire.length), wire.length);
}

static void send_bytes(struct end *from, struct end *to, const void *bytes, size_t length)
{
    take_output(from, to);
    uint8_t *sealed = malloc(TLS_SEALED_BOUND(length));
    size_t written = tls_seal(from->session, bytes, length, sealed);
    assert_true(written > length);
    buffer_append(&to->unread, sealed, written);
    free(sealed);
}

static void exchange(size_t step)
{
    for (int flight = 0; flight < 3; flight++) {
        take_output(&client, &server);
        read_in_steps(&server, step);
        take_output(&server, &client);
        read_in_steps(&client, step);
    }
}

static void close_both(void)
{
    struct end *ends[] = {&client, &server};
    for (size_t i = 0; i < 2; i++) {
        tls_free(ends[i]->session);
        buffer_free(&ends[i]->unread);
        buffer_free(&ends[i]->data);
        *ends[i] = (struct end){0};
    }
}

static void begin(const struct credential *of_client, const struct credential *of_server)
{
    close_both();
    client.session = tls_client_new(of_client, &expected);
    server.session = tls_server_new(of_server);
    assert_true(client.session && server.session);
}

static void connect_both(const struct credential *of_client, const struct credential *of_server)
{
    begin(of_client, of_server);
    exchange(SIZE_MAX);
}

static void assert_connected(void)
{
    struct error error;
    if (client.status != TLS_OK || server.status != TLS_OK) {
        tls_failure(server.status != TLS_OK ? server.session : client.session, &error);
        fail_msg("%s", error.text);
    }
    assert_true(tls_established(client.session) && tls_established(server.session));
}

static void assert_failed(const struct end *end, enum reason reason, const char *cause)
{
    struct error error;
    assert_int_equal(end->status, TLS_FAILED);
    enum reason found = tls_failure(end->session, &error);
    assert_text_has(error.text, cause);
    assert_int_equal(found, reason);
}

static void assert_both_ways_carry(const char *text)
{
    buffer_free(&client.data);
    buffer_free(&server.data);
    send_bytes(&client, &server, text, strlen(text));
    send_bytes(&server, &client, text, strlen(text));
    exchange(SIZE_MAX);
    assert_string_equal((char *)server.data.data, text);
    assert_string_equal((char *)client.data.data, text);
}

static void set_revocations(struct buffer *text)
{
    struct error error;
    assert_true(
        cert_store_set_revocations(&(struct pem_text){"crl", text->data, text->length}, &error));
    buffer_free(text);
}

static int set_up(UNUSED void **state)
{
    client_credential = test_credential(CLIENT);
    server_credential = test_credential(SERVER);
    expected = (struct expected_peer){.identity = name_intern(SERVER)};
    return 0;
}

static int tear_down(UNUSED void **state)
{
    struct error error;
    close_both();
    credential_unref(client_credential);
    credential_unref(server_credential);
    name_unref(expected.identity);
    set_revocations(&(struct buffer){0});
    tls_options = TEST_TLS_OPTIONS;
    return !tls_start(tls_options, &error);
}

static void a_handshake_byte_by_byte_names_both_peers(UNUSED void **state)
{
    begin(client_credential, server_credential);
    exchange(1);
    assert_connected();
    assert_string_equal(tls_peer_identity(client.session), SERVER);
    assert_string_equal(tls_peer_identity(server.session), CLIENT);
    assert_true(tls_peer_is(client.session, &expected));
    assert_false(tls_peer_is(server.session, &expected));
    assert_string_equal(tls_cipher_name(client.session), EVP_has_aes_hardware()
                                                             ? "TLS_AES_128_GCM_SHA256"
                                                             : "TLS_CHACHA20_POLY1305_SHA256");
    assert_null(server.session->engine);
    assert_true(sizeof *server.session <= 1536);
    assert_both_ways_carry("hello");
}

static void data_right_behind_the_last_flight_is_delivered(UNUSED void **state)
{
    begin(client_credential, server_credential);
    take_output(&client, &server);
    read_in_steps(&server, SIZE_MAX);
    take_output(&server, &client);
    read_in_steps(&client, SIZE_MAX);
    send_bytes(&client, &server, "early", 5);
    read_in_steps(&server, SIZE_MAX);
    assert_string_equal((char *)server.data.data, "early");
}

static void check_bulk_and_close(void)
{
    static uint8_t bulk[5 * TLS_MOST_PLAINTEXT + 7];
    for (size_t i = 0; i < sizeof bulk; i++)
        bulk[i] = (uint8_t)(i % 251);
    send_bytes(&client, &server, bulk, sizeof bulk);
    tls_shutdown(client.session);
    assert_int_equal(tls_seal(client.session, bulk, 1, (uint8_t[TLS_SEALED_BOUND(1)]){0}), 0);
    exchange(7001);
    assert_int_equal(server.status, TLS_CLOSED);
    assert_int_equal(server.data.length, sizeof bulk);
    assert_memory_equal(server.data.data, bulk, sizeof bulk);
}

static void close_notify_follows_all_data_and_ends_one_direction(UNUSED void **state)
{
    connect_both(client_credential, server_credential);
    check_bulk_and_close();
    send_bytes(&server, &client, "late", 4);
    exchange(SIZE_MAX);
    assert_string_equal((char *)client.data.data, "late");
}

static void a_damaged_record_fails_both_ends(UNUSED void **state)
{
    connect_both(client_credential, server_credential);
    send_bytes(&client, &server, "hello", 5);
    server.unread.data[7] ^= 1;
    exchange(SIZE_MAX);
    assert_failed(&server, REASON_TLS, "fails authentication");
    assert_failed(&client, REASON_TLS, "bad record mac");
    assert_int_equal(server.data.length, 0);
}

static void other_protocols_are_refused_at_their_first_bytes(UNUSED void **state)
{
    const char *openings[] = {"GET /", "PRI *", "SSH-2", "\x80\x2e\1\3\1", "\x16\3\1\xff\xff"};
    for (size_t i = 0; i < ARRAY_LENGTH(openings); i++) {
        begin(client_credential, server_credential);
        buffer_append_text(&server.unread, openings[i]);
        read_in_steps(&server, SIZE_MAX);
        assert_failed(&server, REASON_TLS, "TLS");
    }
}

/* Frees `leaf`. Both roles must refuse it, and tell the other end. */
static void assert_refused(struct test_cert leaf, const struct test_cert *intermediate,
                           enum reason reason, const char *cause)
{
    const struct credential *credential = test_credential_of(&leaf, intermediate, test_root());
    connect_both(credential, server_credential);
    assert_failed(&server, reason, cause);
    assert_false(tls_established(server.session));
    assert_failed(&client, REASON_TLS, "TLS alert");
    connect_both(client_credential, credential);
    assert_failed(&client, reason, cause);
    assert_false(tls_established(client.session));
    assert_failed(&server, REASON_TLS, "TLS alert");
    credential_unref(credential);
    test_cert_free(&leaf);
}

static void bad_leaves_are_refused_with_their_cause(UNUSED void **state)
{
    const struct test_cert *root = test_root();
    assert_refused(CERT(root, .uris = {SERVER}, .expiry_s = -60), NULL, REASON_TLS, "expired at 2");
    assert_refused(CERT(root, .uris = {SERVER}, .start_s = 600), NULL, REASON_TLS,
                   "not valid until");
    assert_refused(CERT(root, .uris = {SERVER}, .usage = "codeSigning"), NULL, REASON_TLS,
                   "key usage");
    assert_refused(CERT(root, .uris = {SERVER}, .sha1 = true), NULL, REASON_TLS, "with SHA-2");
    assert_refused(CERT(root, .uris = {SERVER}, .authority = "sub"), NULL, REASON_TLS, "a CA's");
    assert_refused(CERT(root, .uris = {FOREIGN}), NULL, REASON_WRONG_IDENTITY, FOREIGN);
    assert_refused(CERT(root, .uris = {"spiffe://td2/ns/shop/sa/server"}), NULL,
                   REASON_WRONG_IDENTITY, "wrong");
}

static void bad_issuers_are_refused_with_their_cause(UNUSED void **state)
{
    struct {
        struct test_cert issuer;
        const char *cause;
    } cases[] = {
        {CERT(NULL, .authority = "stranger"), "unknown issuer, \"/O=stranger\""},
        {CERT(NULL, .authority = "root"), "unknown issuer"},
        {CERT(test_root(), .authority = "old", .expiry_s = -60), "\"/O=old\" in the chain"},
        {CERT(test_root(), .authority = "short", .rsa_bits = 1024), "too weak"},
        {CERT(test_root(), .uris = {CLIENT}), "certificate"}, /* a workload is no CA */
    };
    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
        assert_refused(CERT(&cases[i].issuer, .uris = {SERVER}), &cases[i].issuer, REASON_TLS,
                       cases[i].cause);
        test_cert_free(&cases[i].issuer);
    }
}

/* No credential can hold these, so they go to verification directly. */
static void bad_alternative_names_are_refused(UNUSED void **state)
{
    struct {
        struct test_cert leaf;
        const char *cause;
    } cases[] = {
        {CERT(test_root(), .uris = {SERVER "\0.evil"}, .first_uri_length = sizeof SERVER + 5),
         "NUL"},
        {CERT(test_root(), .uris = {SERVER, CLIENT "\xc3\xa9"}), "outside ASCII"},
        {CERT(test_root(), .uris = {SERVER "/more/", "https://td/ns/a/sa/b"}), "no identity"},
        {CERT(test_root()), "no identity"},
        {CERT(test_root(), .uris = {SERVER, CLIENT}), "has 2 URIs"},
        {CERT(test_root(), .uris = {"urn:other", SERVER}), "has 2 URIs"},
    };
    for (size_t i = 0; i < 2 * ARRAY_LENGTH(cases); i++) {
        STACK_OF(CRYPTO_BUFFER) *chain = sk_CRYPTO_BUFFER_new_null();
        struct verified_peer peer = {0};
        struct verify_failure failure;
        assert_true(chain_add(chain, cases[i / 2].leaf.certificate));
        assert_false(
            verify_peer(chain, client_credential, i % 2 ? &expected : NULL, "", &peer, &failure));
        assert_text_has(failure.error.text, cases[i / 2].cause);
        verified_peer_free(&peer);
        chain_free(chain);
        if (i % 2)
            test_cert_free(&cases[i / 2].leaf);
    }
}

/* Frees `leaf`. */
static const struct credential *under_root(struct test_cert leaf)
{
    const struct credential *credential = test_credential_of(&leaf, NULL, test_root());
    test_cert_free(&leaf);
    return credential;
}

static void key_usage_is_checked_for_the_role(UNUSED void **state)
{
    const struct credential *serves =
        under_root(CERT(test_root(), .uris = {SERVER}, .usage = "serverAuth"));
    connect_both(client_credential, serves);
    assert_connected();
    connect_both(serves, server_credential);
    assert_failed(&server, REASON_TLS, "clientAuth");
    credential_unref(serves);
}

static void an_ed25519_key_serves_in_both_roles(UNUSED void **state)
{
    EVP_PKEY *key = EVP_PKEY_new_raw_private_key(EVP_PKEY_ED25519, NULL, (uint8_t[32]){1}, 32);
    const struct credential *credential =
        under_root(CERT(test_root(), .uris = {SERVER}, .key = key));
    connect_both(credential, credential);
    assert_connected();
    credential_unref(credential);
    EVP_PKEY_free(key);
}

static void an_extra_trust_domain_is_matched_by_its_whole_name(UNUSED void **state)
{
    const struct credential *foreign = test_credential(FOREIGN);
    const char *name = name_intern(FOREIGN);
    const char *usual = expected.identity;
    expected.identity = name;
    tls_options.extra_trust_domains = "t, td";
    connect_both(client_credential, foreign);
    assert_string_equal(tls_peer_identity(server.session), CLIENT);
    assert_true(tls_peer_is(client.session, &(struct expected_peer){NULL, &name, 1}));
    tls_options.extra_trust_domains = "t,tdd,";
    connect_both(client_credential, foreign);
    expected.identity = usual;
    assert_failed(&server, REASON_WRONG_IDENTITY, "wrong trust domain");
    name_unref(name);
    credential_unref(foreign);
}

static void a_service_s_names_stand_in_for_the_identity(UNUSED void **state)
{
    const char *name = expected.identity;
    expected = (struct expected_peer){NULL, &name, 1};
    connect_both(client_credential, server_credential);
    assert_connected();
    expected = (struct expected_peer){0};
    connect_both(client_credential, server_credential);
    expected.identity = name;
    assert_failed(&client, REASON_WRONG_IDENTITY, "lists none");
}

static void an_intermediate_serves_in_the_chain_or_as_the_anchor(UNUSED void **state)
{
    struct test_cert middle = CERT(test_root(), .authority = "middle", .expiry_s = 600);
    struct test_cert leaf = CERT(&middle, .uris = {SERVER}, .rsa_bits = 2048);
    const struct credential *chained = test_credential_of(&leaf, &middle, test_root());
    const struct credential *anchored = test_credential_of(&leaf, NULL, &middle);
    connect_both(client_credential, chained);
    assert_connected();
    assert_int_equal(tls_expiry_ms(client.session), certificate_expiry_ms(middle.certificate));
    assert_int_equal(tls_expiry_ms(server.session), tls_expiry_ms(client.session));
    assert_in_range(tls_expiry_ms(client.session) - clock_wall_ms(), 500000, 600000);
    connect_both(anchored, anchored);
    assert_connected();
    connect_both(client_credential, anchored);
    assert_failed(&client, REASON_TLS, "unknown issuer");
    credential_unref(chained);
    credential_unref(anchored);
    test_cert_free(&leaf);
    test_cert_free(&middle);
}

static void any_of_several_roots_will_do(UNUSED void **state)
{
    struct test_cert roots[] = {
        CERT(NULL, .authority = "other"),
        CERT(NULL, .authority = "root", .key = test_root()->key,
             .expiry_s = -60), /* since reissued */
    };
    struct test_cert leaf = CERT(test_root(), .uris = {SERVER});
    struct test_cert other_leaf = CERT(&roots[0], .uris = {CLIENT});
    STACK_OF(X509) *chain = sk_X509_new_null();
    STACK_OF(X509) *anchors = sk_X509_new_null();
    sk_X509_push(chain, leaf.certificate);
    sk_X509_push(anchors, roots[0].certificate);
    sk_X509_push(anchors, roots[1].certificate);
    sk_X509_push(anchors, test_root()->certificate);
    struct error error;
    const struct credential *trusting = credential_new(chain, leaf.key, anchors, &error);
    const struct credential *other = test_credential_of(&other_leaf, NULL, test_root());
    connect_both(client_credential, trusting);
    assert_connected();
    connect_both(other, trusting);
    assert_connected();
    credential_unref(trusting);
    credential_unref(other);
    sk_X509_free(chain);
    sk_X509_free(anchors);
    test_cert_free(&leaf);
    test_cert_free(&other_leaf);
    test_cert_free(&roots[0]);
    test_cert_free(&roots[1]);
}

static void move_session(struct end *end)
{
    struct buffer saved = {0};
    struct error error;
    assert_true(tls_save(end->session, &saved));
    tls_free(end->session);
    end->session = tls_restore(saved.data, saved.length, &error);
    assert_non_null(end->session);
    buffer_wipe(&saved);
}

static void revocation_reaches_leaves_intermediates_and_moved_sessions(UNUSED void **state)
{
    struct test_cert middle = CERT(test_root(), .authority = "middle");
    for (int of_leaf = 0; of_leaf < 2; of_leaf++) {
        struct test_cert leaf = CERT(&middle, .uris = {SERVER});
        const struct credential *credential = test_credential_of(&leaf, &middle, test_root());
        struct buffer lists = {0};
        test_crl(test_root(), &leaf, &lists); /* the same serial, from another issuer */
        set_revocations(&lists);
        connect_both(client_credential, credential);
        assert_connected();
        move_session(&client);
        assert_false(tls_peer_revoked(client.session));

        test_crl(test_root(), &leaf, &lists);
        test_crl(of_leaf ? &middle : test_root(), of_leaf ? &leaf : &middle, &lists);
        set_revocations(&lists);
        assert_true(tls_peer_revoked(client.session));
        assert_false(tls_peer_revoked(server.session));

        struct error error;
        uint64_t generation = revocation_generation();
        assert_false(cert_store_set_revocations(&(struct pem_text){"crl", "junk", 4}, &error));
        assert_int_equal(revocation_generation(), generation);
        assert_refused(leaf, &middle, REASON_REVOKED, "is revoked");
        credential_unref(credential);
    }
    test_cert_free(&middle);
}

static void a_session_moves_in_any_state(UNUSED void **state)
{
    begin(client_credential, server_credential);
    assert_false(tls_save(client.session, &(struct buffer){0}));
    take_output(&client, &server);
    read_in_steps(&server, SIZE_MAX);
    take_output(&server, &client);
    read_in_steps(&client, SIZE_MAX);
    int64_t expiry_ms = tls_expiry_ms(client.session);
    move_session(&client); /* with its last flight unsent */
    exchange(SIZE_MAX);
    assert_true(tls_peer_is(client.session, &expected));
    assert_int_equal(tls_expiry_ms(client.session), expiry_ms);

    /* A ticket and a KeyUpdate that asks for one, with a move after each byte. */
    static const uint8_t messages[] = {4, 0, 0, 3, 'a', 'b', 'c', 24, 0, 0, 1, 1};
    struct record_layer *records = &server.session->records;
    for (size_t i = 0; i < sizeof messages; i++) {
        forge_record(&records->write, SSL3_RT_HANDSHAKE, &messages[i], 1, 0, &client.unread);
        read_in_steps(&client, SIZE_MAX);
        move_session(&client);
    }
    forge_next_keys(&records->write, records->suite);
    assert_true(client.session->records.update_owed);
    move_session(&server);
    assert_both_ways_carry("moved");
    move_session(&server);
    assert_both_ways_carry("again");
    assert_string_equal(tls_peer_identity(server.session), CLIENT);

    tls_shutdown(client.session);
    move_session(&client);
    exchange(SIZE_MAX);
    move_session(&server);
    size_t unused;
    assert_int_equal(tls_open(server.session, NULL, 0, &unused, NULL, &unused), TLS_CLOSED);
}

static void a_cut_saved_session_is_refused(UNUSED void **state)
{
    connect_both(client_credential, server_credential);
    struct buffer saved = {0};
    struct error error;
    assert_true(tls_save(client.session, &saved));
    /* The last field, with its tag and length, is one that earlier releases do not write. */
    size_t without_digest = saved.length - sizeof(struct chain_digest) - 3;
    for (size_t length = 0; length < saved.length; length++) {
        struct tls_session *restored = tls_restore(saved.data, length, &error);
        assert_int_equal(restored != NULL, length == without_digest);
        if (restored)
            assert_int_equal(tls_review(restored, client_credential, &error), TLS_OUTDATED);
        tls_free(restored);
    }
    buffer_wipe(&saved);
}

static void connect_with_tls12_client(void)
{
    struct error error;
    close_both();
    assert_true(tls_start(tls_options, &error));
    server.session = tls_server_new(server_credential);
    SSL_CTX_set_min_proto_version(tls_tunnel_context, TLS1_2_VERSION);
    SSL_CTX_set_max_proto_version(tls_tunnel_context, TLS1_2_VERSION);
    client.session = tls_client_new(client_credential, &expected);
    exchange(100);
}

static void tls_1_2_needs_its_setting_and_cannot_move(UNUSED void **state)
{
    connect_with_tls12_client();
    assert_failed(&server, REASON_TLS, "TLS12_ENABLED");
    tls_options.tls12_enabled = true;
    connect_with_tls12_client();
    assert_connected();
    assert_string_equal(tls_cipher_name(server.session), "TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256");
    assert_string_equal(tls_peer_identity(server.session), CLIENT);
    assert_false(tls_save(server.session, &(struct buffer){0}));
    assert_both_ways_carry("old");
    buffer_free(&server.data);
    check_bulk_and_close();
}

static void a_compliance_policy_is_met_or_refused(UNUSED void **state)
{
    struct error error;
    tls_options.compliance_policy = "fips-140-1";
    assert_false(tls_start(tls_options, &error));
    assert_text_has(error.text, "not \"fips-140-1\"");
    tls_options.compliance_policy = "pqc";
#ifdef SSL_GROUP_X25519_MLKEM768
    client.session = tls_client_new(client_credential, &expected);
    assert_true(tls_start(tls_options, &error));
    server.session = tls_server_new(server_credential);
    exchange(SIZE_MAX);
    assert_connected();
    close_both();
    server.session = tls_server_new(server_credential);
    SSL_CTX_set1_curves_list(tls_tunnel_context, "X25519");
    client.session = tls_client_new(client_credential, &expected);
    exchange(SIZE_MAX);
    assert_failed(&server, REASON_TLS, "COMPLIANCE_POLICY");
#else
    assert_false(tls_start(tls_options, &error));
    assert_text_has(error.text, "needs X25519MLKEM768");
#endif
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(a_handshake_byte_by_byte_names_both_peers),
        TEST(data_right_behind_the_last_flight_is_delivered),
        TEST(close_notify_follows_all_data_and_ends_one_direction),
        TEST(a_damaged_record_fails_both_ends),
        TEST(other_protocols_are_refused_at_their_first_bytes),
        TEST(bad_leaves_are_refused_with_their_cause),
        TEST(bad_issuers_are_refused_with_their_cause),
        TEST(bad_alternative_names_are_refused),
        TEST(key_usage_is_checked_for_the_role),
        TEST(an_ed25519_key_serves_in_both_roles),
        TEST(an_extra_trust_domain_is_matched_by_its_whole_name),
        TEST(a_service_s_names_stand_in_for_the_identity),
        TEST(an_intermediate_serves_in_the_chain_or_as_the_anchor),
        TEST(any_of_several_roots_will_do),
        TEST(revocation_reaches_leaves_intermediates_and_moved_sessions),
        TEST(a_session_moves_in_any_state),
        TEST(a_cut_saved_session_is_refused),
        TEST(tls_1_2_needs_its_setting_and_cannot_move),
        TEST(a_compliance_policy_is_met_or_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
