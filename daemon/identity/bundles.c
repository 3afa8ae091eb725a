#include "identity/bundles.h"

#include "base/name.h"
#include "identity/certificate.h"

#include <jansson.h>
#include <openssl/base64.h>
#include <pthread.h>

static struct bundle *find(const struct bundles *bundles, const char *domain)
{
    for (size_t i = 0; i < bundles->count; i++)
        if (strcmp(bundles->list[i].domain, domain) == 0)
            return &bundles->list[i];
    return NULL;
}

bool bundles_put(struct bundles *bundles, const char *domain, struct trust *trust)
{
    struct bundle *bundle = find(bundles, domain);
    if (!bundle) {
        struct bundle *list = reallocarray(bundles->list, bundles->count + 1, sizeof *list);
        if (!list)
            return false;
        bundles->list = list;
        bundle = &list[bundles->count];
        *bundle = (struct bundle){.domain = name_intern(domain)};
        if (!bundle->domain)
            return false;
        bundles->count++;
    }
    struct trust *old = bundle->trust;
    bundle->trust = trust_ref(trust);
    trust_release(old);
    return true;
}

struct trust *bundles_find(const struct bundles *bundles, const char *domain)
{
    const struct bundle *bundle = find(bundles, domain);
    return bundle ? bundle->trust : NULL;
}

bool bundles_equal(const struct bundles *one, const struct bundles *other)
{
    bool equal = one->count == other->count;
    for (size_t i = 0; equal && i < one->count; i++)
        equal = bundles_find(other, one->list[i].domain) == one->list[i].trust;
    return equal;
}

void bundles_free(struct bundles *bundles)
{
    for (size_t i = 0; i < bundles->count; i++) {
        name_unref(bundles->list[i].domain);
        trust_release(bundles->list[i].trust);
    }
    free(bundles->list);
    *bundles = (struct bundles){0};
}

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct bundles shared;

void bundles_swap_shared(struct bundles *bundles)
{
    pthread_mutex_lock(&lock);
    struct bundles old = shared;
    shared = *bundles;
    pthread_mutex_unlock(&lock);
    *bundles = old;
}

const struct bundles *bundles_shared(void)
{
    return &shared;
}

struct trust *bundles_ref_shared(const char *domain)
{
    pthread_mutex_lock(&lock);
    struct trust *trust = bundles_find(&shared, domain);
    if (trust)
        trust_ref(trust);
    pthread_mutex_unlock(&lock);
    return trust;
}

/* Keys for other uses, such as JWTs, are passed over. Only the first of `x5c` is the root. */
static bool read_key(const json_t *key, STACK_OF(X509) **roots, struct error *error)
{
    const char *use = json_string_value(json_object_get(key, "use"));
    if (!use || strcmp(use, "x509-svid") != 0)
        return true;
    const json_t *text = json_array_get(json_object_get(key, "x5c"), 0);
    size_t length = json_string_length(text);
    uint8_t *der = malloc(length + 1);
    bool good =
        der &&
        EVP_DecodeBase64(der, &length, length, (const uint8_t *)json_string_value(text), length) &&
        certificates_read_der(der, length, roots);
    free(der);
    return good || error_set(error, "x5c does not begin with a certificate in base 64");
}

static bool read_key_set(const char *text, size_t length, STACK_OF(X509) **roots,
                         struct error *error)
{
    json_error_t fault;
    json_t *tree = json_loadb(text, length, JSON_REJECT_DUPLICATES, &fault);
    if (!tree)
        return error_set(error, "line %d: %s", fault.line, fault.text);
    const json_t *keys = json_object_get(tree, "keys");
    /* Go writes an empty list as null. */
    bool good = json_is_array(keys) || json_is_null(keys) ||
                error_set(error, "a SPIFFE bundle needs the list \"keys\"");
    for (size_t i = 0; good && i < json_array_size(keys); i++)
        good =
            read_key(json_array_get(keys, i), roots, error) || error_prefix(error, "keys[%zu]", i);
    json_decref(tree);
    return good;
}

bool bundle_parse(const struct pem_text *text, struct trust **out, struct error *error)
{
    static const char blank[] = " \t\r\n\xef\xbb\xbf"; /* with the bytes of a byte-order mark */
    const char *start = text->data;
    size_t length = text->length;
    for (; length > 0 && *start && strchr(blank, *start); length--)
        start++;
    STACK_OF(X509) *roots = NULL;
    bool good = length == 0 || (*start == '{' ? read_key_set(start, length, &roots, error) ||
                                                    error_prefix(error, "%s", text->name)
                                              : pem_read_certificates(text, &roots, error));
    *out = NULL;
    if (good && sk_X509_num(roots) > 0 && !(*out = trust_acquire(roots)))
        good = error_set(error, "out of memory");
    sk_X509_pop_free(roots, X509_free);
    return good;
}
