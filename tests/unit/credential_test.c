#include "identity/cert_store.h"
#include "test_certs.h"
#include "unit.h"

#include <openssl/pem.h>
#include <stdlib.h>

#define IDENTITY "spiffe://td/ns/shop/sa/web"

static struct test_cert middle;
static struct test_cert leaf;
static struct test_cert rsa_leaf;
static struct error error;

static void write_key(BIO *out, EVP_PKEY *key, const EVP_CIPHER *cipher, bool traditional)
{
    void *phrase = cipher ? "secret" : NULL;
    int length = cipher ? 6 : 0;
    if (!traditional)
        PEM_write_bio_PKCS8PrivateKey(out, key, cipher, phrase, length, NULL, NULL);
    else if (EVP_PKEY_id(key) == EVP_PKEY_RSA)
        PEM_write_bio_RSAPrivateKey(out, EVP_PKEY_get0_RSA(key), cipher, phrase, length, NULL,
                                    NULL);
    else
        PEM_write_bio_ECPrivateKey(out, EVP_PKEY_get0_EC_KEY(key), cipher, phrase, length, NULL,
                                   NULL);
}

/* Text in which "%L" is the leaf's PEM, and so on. Each line of a block ends in `newline`. */
static struct buffer compose(const char *recipe, const char *newline)
{
    BIO *out = BIO_new(BIO_s_mem());
    for (const char *at = recipe; *at; at++) {
        if (*at != '%')
            BIO_write(out, at, 1);
        else if (strchr("LMRS", *++at))
            PEM_write_bio_X509(
                out, (X509 *[]){leaf.certificate, middle.certificate, test_root()->certificate,
                                rsa_leaf.certificate}[strcspn("LMRS", (char[]){*at, 0})]);
        else /* k, K: plain; e, E: encrypted; s, T: RSA. Capitals are not PKCS#8. */
            write_key(out, strchr("sT", *at) ? rsa_leaf.key : leaf.key,
                      strchr("eE", *at) ? EVP_aes_128_cbc() : NULL, strchr("KET", *at));
    }
    struct buffer plain = {0};
    struct buffer text = {0};
    test_take_text(out, &plain);
    for (size_t i = 0; i < plain.length; i++)
        buffer_append_text(&text, plain.data[i] == '\n' ? newline : (char[]){plain.data[i], 0});
    buffer_free(&plain);
    return text;
}

static const struct credential *load(const char *chain, const char *key, const char *roots,
                                     const char *newline)
{
    struct buffer texts[] = {compose(chain, newline), compose(key, newline),
                             compose(roots, newline)};
    const struct credential *credential =
        credential_from_pem(&(struct pem_text){"web.pem", texts[0].data, texts[0].length},
                            &(struct pem_text){"web.key", texts[1].data, texts[1].length},
                            &(struct pem_text){"root.pem", texts[2].data, texts[2].length}, &error);
    for (size_t i = 0; i < ARRAY_LENGTH(texts); i++)
        buffer_free(&texts[i]);
    return credential;
}

static void text_as_people_save_it_loads_like_clean_text(UNUSED void **state)
{
    static const char *const newlines[] = {"\n", "\r\n", "\r", " \t\n    ", ""};
    static const char *const forms[][3] = {
        {"%L%M", "%K", "%R"},
        {"\xef\xbb\xbf%L\xef\xbb\xbf%M", "\xef\xbb\xbf%k", "\xef\xbb\xbf%R"},
        {"subject=x\n%L\n# the CA\n%Mdone", "Bag Attributes\n%k\n\n", "Root\n====\n%R"},
        {"%L%M", "-----BEGIN EC PARAMETERS-----\nBggqhkjOPQMBBw==\n-----END EC PARAMETERS-----\n%K",
         "%R"},
        {"%k%L%M", "%k%L%M", "%R"},
        {"%L%L%M%R%K", "%L%M%R%K", "%R"},
        {"%R%M%L", "%k", "%R"},
    };
    const struct credential *clean = load("%L%M", "%k", "%R", "\n");
    assert_string_equal(credential_identity(clean), IDENTITY);
    for (size_t i = 0; i < ARRAY_LENGTH(forms); i++) {
        for (size_t k = 0; k < ARRAY_LENGTH(newlines); k++) {
            const struct credential *other =
                load(forms[i][0], forms[i][1], forms[i][2], newlines[k]);
            if (!other)
                fail_msg("form %zu, newline %zu: %s", i, k, error.text);
            assert_true(credential_equal(clean, other));
            credential_unref(other);
        }
    }
    const struct credential *different[] = {
        load("%L", "%k", "%R", "\n"), load("%L%M", "%k", "%R%M", "\n"),
        load("%S%M", "%s", "%R", "\n"), load("%S%M", "%T", "%R", "\n")};
    for (size_t i = 0; i < ARRAY_LENGTH(different); i++) {
        assert_non_null(different[i]);
        assert_false(credential_equal(clean, different[i]));
        credential_unref(different[i]);
    }
    credential_unref(clean);
}

static void each_fault_names_its_file_and_cause(UNUSED void **state)
{
    static const char *const cases[][4] = {
        {"%L", "%s", "%R", "web.key: the private key does not match the certificate in web.pem"},
        {"%L", "%e", "%R", "web.key: line 1: the private key is encrypted"},
        {"%L", "\n%E", "%R", "web.key: line 2: the private key is encrypted"},
        {"%L", "%k%s", "%R", "a second private key"},
        {"%L", "%L", "%R", "web.key: no private key found"},
        {"%k", "%k", "%R", "web.pem: no certificate found"},
        {"%L", "%k", "", "root.pem: empty"},
        {"%L", "%k", "%R-----BEGIN CERTIFICATE-----\nMIIB", "no END line"},
        {"-----BEGIN CERTIFICATE-----\nMIIB\n%L", "%k", "%R", "web.pem: line 1: this PEM block"},
        {"MIIB\n-----END CERTIFICATE-----\n%L", "%k", "%R", "line 2: this PEM block has no BEGIN"},
        {"%L-----BEGIN CERTIFICATE-----\nMIIB\n-----END CERTIFICATE-----", "%k", "%R", "damaged"},
        {"%L", "-----BEGIN PRIVATE KEY-----\n!\n-----END PRIVATE KEY-----", "%R", "damaged"},
    };
    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
        assert_null(load(cases[i][0], cases[i][1], cases[i][2], "\n"));
        assert_text_has(error.text, cases[i][3]);
    }
}

static void a_revocation_file_is_der_pem_or_blank(UNUSED void **state)
{
    struct buffer text = {0};
    test_crl(&middle, &leaf, &text);
    STACK_OF(X509_CRL) *lists = sk_X509_CRL_new_null();
    assert_true(pem_read_crls(&(struct pem_text){"crl", text.data, text.length}, lists, &error));
    uint8_t der[1024] = {0};
    size_t length = (size_t)i2d_X509_CRL(sk_X509_CRL_value(lists, 0), &(uint8_t *){der});
    assert_true(cert_store_set_revocations(&(struct pem_text){"crl", der, length}, &error));
    assert_false(cert_store_set_revocations(&(struct pem_text){"crl", der, length - 1}, &error));
    assert_false(cert_store_set_revocations(&(struct pem_text){"crl", der, length + 1}, &error));
    assert_false(
        cert_store_set_revocations(&(struct pem_text){"crl", text.data, text.length / 2}, &error));
    assert_true(cert_store_set_revocations(&(struct pem_text){"crl", " \r\n", 3}, &error));
    sk_X509_CRL_pop_free(lists, X509_CRL_free);
    buffer_free(&text);
}

static bool collect_pem(const struct cert_description *description, void *argument)
{
    assert_true(strtol(description->serial, NULL, 10) > 0);
    assert_in_range(description->expiry_ms - description->start_ms, 90000000, 90001000);
    return buffer_append_text(argument, description->pem);
}

static void a_description_has_the_chain_and_no_key(UNUSED void **state)
{
    const struct credential *credential = load("%k%L%M%R", "%k", "%R", "\n");
    struct buffer described = {0};
    struct buffer wanted = compose("%L%M", "\n");
    assert_true(credential_describe(credential, CREDENTIAL_CHAIN, collect_pem, &described));
    assert_string_equal((char *)described.data, (char *)wanted.data);
    buffer_free(&described);
    buffer_free(&wanted);
    credential_unref(credential);
}

static unsigned fetches;
static unsigned changes;

static bool on_fetch(UNUSED const char *key)
{
    return ++fetches > 1;
}

static void on_change(void)
{
    changes++;
}

static enum cert_state state_at(int64_t wall_ms)
{
    const struct credential *credential = NULL;
    enum cert_state state = cert_store_get("web", wall_ms, &credential, &error);
    assert_int_equal(credential != NULL, state == CERT_AVAILABLE);
    credential_unref(credential);
    return state;
}

static bool collect_listing(const struct cert_listing *listing, void *argument)
{
    return buffer_printf(argument, "%s %d;", listing->key, listing->state);
}

static void the_store_follows_a_key_from_miss_to_expiry(UNUSED void **state)
{
    const struct credential *credential = test_credential(IDENTITY);
    int64_t expiry_ms = credential_expiry_ms(credential);
    static struct cert_observer reader = {.on_change = on_change};
    static struct cert_observer source = {.on_demand = on_fetch};
    cert_store_observe(&reader);
    assert_int_equal(state_at(0), CERT_UNAVAILABLE);

    cert_store_observe(&source);
    for (int i = 0; i < 4; i++)
        assert_int_equal(state_at(0), CERT_PENDING);
    assert_int_equal(fetches, 2); /* the source turned the first down */
    cert_store_set_failed("web", "no answer", "wait");
    assert_int_equal(state_at(0), CERT_UNAVAILABLE);
    assert_text_has(error.text, "no answer");

    assert_true(cert_store_put("web", credential));
    credential_unref(credential);
    cert_store_set_failed("web", "refused", "wait");
    assert_int_equal(state_at(expiry_ms - 1), CERT_AVAILABLE);
    assert_int_equal(state_at(expiry_ms), CERT_UNAVAILABLE);
    assert_text_has(error.text, "has expired, and renewing it failed: refused");

    struct buffer listed = {0};
    assert_true(cert_store_set_pending("api"));
    assert_true(cert_store_list(0, collect_listing, &listed));
    assert_string_equal((char *)listed.data, "api 1;web 0;");
    buffer_free(&listed);
    cert_store_remove("web");
    assert_int_equal(state_at(0), CERT_PENDING);
    assert_int_equal(changes, 4);
}

int main(void)
{
    middle = test_cert_new(&(struct test_cert_spec){.issuer = test_root(), .authority = "middle"});
    leaf = test_cert_new(&(struct test_cert_spec){.issuer = &middle, .uris = {IDENTITY}});
    rsa_leaf = test_cert_new(
        &(struct test_cert_spec){.issuer = &middle, .uris = {IDENTITY}, .rsa_bits = 2048});
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(text_as_people_save_it_loads_like_clean_text),
        cmocka_unit_test(each_fault_names_its_file_and_cause),
        cmocka_unit_test(a_revocation_file_is_der_pem_or_blank),
        cmocka_unit_test(a_description_has_the_chain_and_no_key),
        cmocka_unit_test(the_store_follows_a_key_from_miss_to_expiry),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
