/* A chain that has passed once must not pass on other terms. */
#include "base/clock.h"
#include "identity/cert_store.h"
#include "identity/known_paths.h"
#include "test_certs.h"
#include "unit.h"

#define PEER "spiffe://td/ns/shop/sa/peer"

enum {
    HOUR_MS = 3600 * 1000
};

static const struct credential *own;
static struct test_cert leaf;
static STACK_OF(CRYPTO_BUFFER) *chain;

/* The cause of the refusal, which is empty if there is none. */
static const char *verdict(const struct credential *judge, enum path_purpose purpose,
                           int64_t later_ms)
{
    static struct verify_failure failure;
    struct verified_peer peer = {0};
    if (!verify_chain(chain, judge, "", purpose, clock_wall_ms() + later_ms, &peer, &failure))
        return failure.error.text;
    assert_string_equal(peer.identity, PEER);
    assert_int_equal(sk_CRYPTO_BUFFER_num(peer.chain), 2);
    assert_int_equal(peer.expiry_ms, certificate_expiry_ms(leaf.certificate));
    verified_peer_free(&peer);
    return "";
}

static int set_up(UNUSED void **state)
{
    own = test_credential("spiffe://td/ns/shop/sa/own");
    leaf = test_cert_new(&(struct test_cert_spec){
        .issuer = test_root(), .uris = {PEER}, .usage = "serverAuth", .expiry_s = 3600});
    chain = sk_CRYPTO_BUFFER_new_null();
    assert_true(chain_add(chain, leaf.certificate));
    assert_null(known_paths_identity(chain));
    assert_string_equal(verdict(own, PATH_FOR_SERVER, 0), "");
    assert_string_equal(known_paths_identity(chain), PEER);
    assert_string_equal(verdict(own, PATH_FOR_SERVER, 0), "");
    return 0;
}

static int tear_down(UNUSED void **state)
{
    credential_unref(own);
    test_cert_free(&leaf);
    chain_free(chain);
    return 0;
}

static void not_at_another_time(UNUSED void **state)
{
    assert_text_has(verdict(own, PATH_FOR_SERVER, 2LL * HOUR_MS), "expired");
    assert_text_has(verdict(own, PATH_FOR_SERVER, -2LL * HOUR_MS), "is not valid until");
}

static void not_in_another_role(UNUSED void **state)
{
    assert_text_has(verdict(own, PATH_FOR_CLIENT, 0), "clientAuth");
}

static void not_under_other_roots(UNUSED void **state)
{
    struct test_cert root = test_cert_new(&(struct test_cert_spec){.authority = "another"});
    struct test_cert under =
        test_cert_new(&(struct test_cert_spec){.issuer = &root, .uris = {PEER}});
    const struct credential *judge = test_credential_of(&under, NULL, &root);
    assert_text_has(verdict(judge, PATH_FOR_SERVER, 0), "unknown issuer");
    credential_unref(judge);
    test_cert_free(&under);
    test_cert_free(&root);
}

static void not_once_it_is_revoked(UNUSED void **state)
{
    struct buffer list = {0};
    struct error error;
    test_crl(test_root(), &leaf, &list);
    assert_true(
        cert_store_set_revocations(&(struct pem_text){"crl", list.data, list.length}, &error));
    buffer_free(&list);
    assert_text_has(verdict(own, PATH_FOR_SERVER, 0), "is revoked");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(not_at_another_time, set_up, tear_down),
        cmocka_unit_test_setup_teardown(not_in_another_role, set_up, tear_down),
        cmocka_unit_test_setup_teardown(not_under_other_roots, set_up, tear_down),
        cmocka_unit_test_setup_teardown(not_once_it_is_revoked, set_up, tear_down),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
