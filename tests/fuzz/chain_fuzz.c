/* Certificates in DER, end to end: an anchor or two, a leaf, and intermediates. A path that is
 * found leads from the leaf to an anchor, and each of its signatures is a CA's and is good. */
#include "fuzz.h"
#include "identity/certificate.h"
#include "identity/name_constraints.h"
#include "identity/path.h"

#include <openssl/err.h>
#include <openssl/x509v3.h>

static bool holds(const STACK_OF(X509) *certificates, const X509 *wanted)
{
    for (size_t i = 0; i < sk_X509_num(certificates); i++)
        if (X509_cmp(sk_X509_value(certificates, i), wanted) == 0)
            return true;
    return false;
}

static void check_path(const STACK_OF(X509) *path, const struct path_query *query)
{
    size_t length = sk_X509_num(path);
    REQUIRE(length <= CHAIN_MOST_LENGTH + 1);
    REQUIRE(X509_cmp(sk_X509_value(path, 0), query->leaf) == 0);
    REQUIRE(holds(query->anchors, sk_X509_value(path, length - 1)));
    for (size_t i = 1; i < length; i++) {
        X509 *subject = sk_X509_value(path, i - 1);
        X509 *issuer = sk_X509_value(path, i);
        EVP_PKEY *key = X509_get_pubkey(issuer);
        REQUIRE(X509_check_ca(issuer) && X509_verify(subject, key) == 1);
        REQUIRE(certificate_expiry_ms(subject) >= query->wall_ms);
        EVP_PKEY_free(key);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size == 0)
        return 0;
    size_t anchor_count = 1 + data[0] % 2;
    STACK_OF(X509) *anchors = sk_X509_new_null();
    STACK_OF(X509) *chain = sk_X509_new_null();
    const uint8_t *at = data + 1;
    for (X509 *certificate; (certificate = d2i_X509(NULL, &at, data + size - at));) {
        REQUIRE(sk_X509_push(sk_X509_num(anchors) < anchor_count ? anchors : chain, certificate));
        /* Here a signature that a mutation has spoilt does not keep the parsers from running. */
        certificate_signature_is_strong(certificate);
        name_constraints_allow(certificate, "spiffe://eu.partner.example/ns/a/sa/b");
    }
    if (sk_X509_num(chain) > 0) {
        X509 *leaf = sk_X509_value(chain, 0);
        struct path_query query = {.leaf = leaf,
                                   .intermediates = chain,
                                   .anchors = anchors,
                                   .wall_ms = certificate_start_ms(leaf) + 60000};
        struct path_fault fault = {0};
        STACK_OF(X509) *path = path_find(&query, &fault);
        if (path)
            check_path(path, &query);
        else
            REQUIRE(fault.alert != 0 && fault.predicate.text[0]);
        sk_X509_pop_free(path, X509_free);
    }
    sk_X509_pop_free(anchors, X509_free);
    sk_X509_pop_free(chain, X509_free);
    ERR_clear_error();
    return 0;
}
