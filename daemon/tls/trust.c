#include "tls/trust.h"

#include "tls/certificate.h"

#include <pthread.h>
#include <stdlib.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, trust) all;

static void trust_free(struct trust *trust)
{
    chain_free(trust->roots);
    X509_STORE_free(trust->store);
    free(trust);
}

/* BoringSSL tries only the first root that fits, so one that was reissued with the same name and
 * key would, once expired, hide its successor. */
static bool is_superseded(X509 *root, const STACK_OF(X509) *roots)
{
    for (size_t i = 0; i < sk_X509_num(roots); i++) {
        X509 *other = sk_X509_value(roots, i);
        if (X509_subject_name_cmp(root, other) == 0 &&
            ASN1_STRING_cmp(X509_get0_pubkey_bitstr(root), X509_get0_pubkey_bitstr(other)) == 0 &&
            certificate_expiry_ms(root) < certificate_expiry_ms(other))
            return true;
    }
    return false;
}

static struct trust *trust_new(const STACK_OF(X509) *roots)
{
    struct trust *trust = calloc(1, sizeof *trust);
    if (!trust)
        return NULL;
    trust->roots = sk_CRYPTO_BUFFER_new_null();
    trust->store = X509_STORE_new();
    bool ok = trust->roots && trust->store &&
              X509_STORE_set_flags(trust->store, X509_V_FLAG_PARTIAL_CHAIN);
    for (size_t i = 0; ok && i < sk_X509_num(roots); i++) {
        X509 *root = sk_X509_value(roots, i);
        ok = chain_add(trust->roots, root) &&
             (is_superseded(root, roots) || X509_STORE_add_cert(trust->store, root));
    }
    if (ok)
        return trust;
    trust_free(trust);
    return NULL;
}

struct trust *trust_acquire(const STACK_OF(X509) *roots)
{
    struct trust *fresh = trust_new(roots);
    if (!fresh)
        return NULL;
    pthread_mutex_lock(&lock);
    struct trust *trust = LIST_FIRST(&all);
    while (trust && !chain_equal(trust->roots, fresh->roots))
        trust = LIST_NEXT(trust, link);
    if (!trust) {
        trust = fresh;
        LIST_INSERT_HEAD(&all, trust, link);
    }
    trust->references++;
    pthread_mutex_unlock(&lock);
    if (trust != fresh)
        trust_free(fresh);
    return trust;
}

void trust_release(struct trust *trust)
{
    if (!trust)
        return;
    pthread_mutex_lock(&lock);
    bool last = --trust->references == 0;
    if (last)
        LIST_REMOVE(trust, link);
    pthread_mutex_unlock(&lock);
    if (last)
        trust_free(trust);
}
