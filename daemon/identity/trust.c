#include "identity/trust.h"

#include "identity/certificate.h"

#include <pthread.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, trust) all;

static void trust_free(struct trust *trust)
{
    chain_free(trust->roots);
    sk_X509_pop_free(trust->anchors, X509_free);
    free(trust);
}

static struct trust *trust_new(const STACK_OF(X509) *roots)
{
    struct trust *trust = calloc(1, sizeof *trust);
    if (!trust)
        return NULL;
    trust->roots = sk_CRYPTO_BUFFER_new_null();
    trust->anchors = X509_chain_up_ref((STACK_OF(X509) *)roots);
    bool ok = trust->roots && trust->anchors;
    for (size_t i = 0; ok && i < sk_X509_num(roots); i++)
        ok = chain_add(trust->roots, sk_X509_value(roots, i));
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

struct trust *trust_ref(struct trust *trust)
{
    pthread_mutex_lock(&lock);
    trust->references++;
    pthread_mutex_unlock(&lock);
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
