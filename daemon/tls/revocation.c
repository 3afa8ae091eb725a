#include "tls/revocation.h"

#include <ctype.h>
#include <openssl/err.h>
#include <pthread.h>
#include <stdatomic.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static STACK_OF(X509_CRL) *lists;
static atomic_bool in_use;
static _Atomic uint64_t generation;

static bool is_blank(const struct pem_text *text)
{
    const uint8_t *bytes = text->data;
    for (size_t i = 0; i < text->length; i++)
        if (!isspace(bytes[i]))
            return false;
    return true;
}

static bool read_lists(const struct pem_text *text, STACK_OF(X509_CRL) *out, struct error *error)
{
    if (is_blank(text))
        return true;
    const uint8_t *at = text->data;
    X509_CRL *crl = d2i_X509_CRL(NULL, &at, (long)text->length);
    ERR_clear_error();
    if (!crl)
        return pem_read_crls(text, out, error);
    if (!sk_X509_CRL_push(out, crl)) {
        X509_CRL_free(crl);
        return error_set(error, "out of memory");
    }
    return at == (const uint8_t *)text->data + text->length ||
           error_set(error, "%s: bytes follow the DER revocation list; use PEM for several lists",
                     text->name);
}

bool revocation_replace(const struct pem_text *text, struct error *error)
{
    STACK_OF(X509_CRL) *spare = sk_X509_CRL_new_null();
    bool ok = spare ? read_lists(text, spare, error) : error_set(error, "out of memory");
    if (ok) {
        pthread_mutex_lock(&lock);
        STACK_OF(X509_CRL) *old = lists;
        lists = spare;
        spare = old;
        in_use = sk_X509_CRL_num(lists) > 0;
        generation++;
        pthread_mutex_unlock(&lock);
    }
    sk_X509_CRL_pop_free(spare, X509_CRL_free);
    return ok;
}

uint64_t revocation_generation(void)
{
    return generation;
}

bool revocation_in_use(void)
{
    return in_use;
}

X509 *revocation_find(const STACK_OF(X509) *chain)
{
    X509 *revoked = NULL;
    pthread_mutex_lock(&lock);
    for (size_t i = 0; !revoked && i < sk_X509_num(chain); i++)
        for (size_t k = 0; k < sk_X509_CRL_num(lists); k++)
            if (X509_CRL_get0_by_cert(sk_X509_CRL_value(lists, k), NULL, sk_X509_value(chain, i)))
                revoked = sk_X509_value(chain, i);
    pthread_mutex_unlock(&lock);
    return revoked;
}
