#include "identity/revocation.h"

#include "identity/certificate.h"
#include "log/log.h"

#include <ctype.h>
#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/x509v3.h>
#include <pthread.h>
#include <stdatomic.h>

enum {
    MOST_LISTS = 1000, /* in one file */
    MOST_UNPROVEN = 8, /* files whose lists in one name are kept before any signer is known */
};

struct list {
    X509_CRL *crl;
    uint64_t generation; /* of the last file that had it */
    EVP_PKEY *signer;    /* once its signature has been found good */
    bool is_examined;    /* a peer has brought a CA of its name */
    TAILQ_ENTRY(list) link;
};
TAILQ_HEAD(lists, list);

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
/* The file's lists, and then those that they displaced, newest first. Who signed a list shows only
 * when a peer brings its issuer, so it is not known until then whether an older one is needed. */
static struct lists lists = TAILQ_HEAD_INITIALIZER(lists);
static atomic_bool in_use;
static _Atomic uint64_t generation;

static bool is_blank(const struct pem_text *text)
{
    static const char byte_order_mark[] = "\xef\xbb\xbf";
    const uint8_t *bytes = text->data;
    size_t mark_length = strlen(byte_order_mark);
    bool has_mark = text->length >= mark_length && memcmp(bytes, byte_order_mark, mark_length) == 0;
    for (size_t i = has_mark ? mark_length : 0; i < text->length; i++)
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
        return pem_read_crls(text, out, error) &&
               (sk_X509_CRL_num(out) <= MOST_LISTS ||
                error_set(error, "%s: more than the limit of %d revocation lists", text->name,
                          MOST_LISTS));
    if (!sk_X509_CRL_push(out, crl)) {
        X509_CRL_free(crl);
        return error_set(error, "out of memory");
    }
    return at == (const uint8_t *)text->data + text->length ||
           error_set(error, "%s: bytes follow the DER revocation list; use PEM for several lists",
                     text->name);
}

static void free_lists(struct lists *doomed)
{
    for (struct list *list = TAILQ_FIRST(doomed), *next = NULL; list; list = next) {
        next = TAILQ_NEXT(list, link);
        X509_CRL_free(list->crl);
        EVP_PKEY_free(list->signer);
        free(list);
    }
}

static bool wrap_lists(const STACK_OF(X509_CRL) *parsed, struct lists *out, struct error *error)
{
    for (size_t i = 0; i < sk_X509_CRL_num(parsed); i++) {
        struct list *list = malloc(sizeof *list);
        if (!list)
            return error_set(error, "out of memory");
        *list = (struct list){.crl = sk_X509_CRL_value(parsed, i), .generation = generation + 1};
        X509_CRL_up_ref(list->crl);
        TAILQ_INSERT_TAIL(out, list, link);
    }
    return true;
}

static bool bears_name(const struct list *list, const X509_NAME *issuer)
{
    return X509_NAME_cmp(X509_CRL_get_issuer(list->crl), issuer) == 0;
}

/* Of the lists that a name has had, the last of each known signer stays, and the last few of
 * unknown ones. A name that the file has dropped takes its lists with it. */
static bool is_worth_keeping(const struct list *old, const struct lists *newer)
{
    size_t files = 0;
    uint64_t counted_generation = 0;
    const struct list *list = NULL;
    TAILQ_FOREACH (list, newer, link) {
        if (list->generation == old->generation || !bears_name(list, X509_CRL_get_issuer(old->crl)))
            continue;
        if (old->signer && list->signer && EVP_PKEY_cmp(old->signer, list->signer) == 1)
            return false;
        files += list->generation != counted_generation;
        counted_generation = list->generation;
    }
    return files > 0 && (old->signer || files < MOST_UNPROVEN);
}

/* Leaves `fresh` with the lists that are no longer needed. */
static void put_in_force(struct lists *fresh, bool prune)
{
    struct lists old = TAILQ_HEAD_INITIALIZER(old);
    pthread_mutex_lock(&lock);
    TAILQ_CONCAT(&old, &lists, link);
    TAILQ_CONCAT(&lists, fresh, link);
    for (struct list *list; (list = TAILQ_FIRST(&old));) {
        struct lists *home = !prune || is_worth_keeping(list, &lists) ? &lists : fresh;
        TAILQ_REMOVE(&old, list, link);
        TAILQ_INSERT_TAIL(home, list, link);
    }
    in_use = !TAILQ_EMPTY(&lists);
    generation++;
    pthread_mutex_unlock(&lock);
}

static bool load(const struct pem_text *text, bool prune, struct error *error)
{
    struct lists fresh = TAILQ_HEAD_INITIALIZER(fresh);
    STACK_OF(X509_CRL) *parsed = sk_X509_CRL_new_null();
    bool ok = parsed ? read_lists(text, parsed, error) && wrap_lists(parsed, &fresh, error)
                     : error_set(error, "out of memory");
    sk_X509_CRL_pop_free(parsed, X509_CRL_free);
    if (ok)
        put_in_force(&fresh, prune);
    free_lists(&fresh);
    return ok;
}

bool revocation_replace(const struct pem_text *text, struct error *error)
{
    return load(text, true, error);
}

/* Writes the lists of one file, from `*list` on, and moves past them. */
static bool save_file(const struct list **list, struct arena *arena, ProtobufCBinaryData *out)
{
    BIO *text = BIO_new(BIO_s_mem());
    bool ok = text;
    for (uint64_t file = (*list)->generation; *list && (*list)->generation == file;
         *list = TAILQ_NEXT(*list, link))
        ok = ok && PEM_write_bio_X509_CRL(text, (*list)->crl);
    const uint8_t *bytes = NULL;
    size_t length = 0;
    if (ok && BIO_mem_contents(text, &bytes, &length))
        *out = arena_copy(arena, bytes, length);
    BIO_free(text);
    return out->len > 0;
}

bool revocation_save(struct arena *arena, ProtobufCBinaryData **files, size_t *count)
{
    pthread_mutex_lock(&lock);
    size_t most = 0;
    const struct list *list = NULL;
    TAILQ_FOREACH (list, &lists, link)
        most++;
    *count = 0;
    *files = most > 0 ? arena_allocate(arena, most, sizeof **files) : NULL;
    bool ok = most == 0 || *files;
    for (list = TAILQ_FIRST(&lists); ok && list;)
        ok = save_file(&list, arena, &(*files)[(*count)++]);
    pthread_mutex_unlock(&lock);
    return ok;
}

bool revocation_restore(const ProtobufCBinaryData *files, size_t count, struct error *error)
{
    bool ok = true;
    for (size_t i = count; ok && i-- > 0;)
        ok = load(
            &(struct pem_text){"the predecessor's revocation lists", files[i].data, files[i].len},
            false, error);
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

enum signature {
    SIGNATURE_GOOD,
    SIGNATURE_BAD,
    SIGNATURE_UNKNOWN, /* the issuer is not at hand, or memory ran out */
};

/* The issuer needs no cRLSign: the CAs that Istio's own tools make lack it. */
static enum signature check_signature(struct list *list, X509 *issuer)
{
    errno = 0;
    EVP_PKEY *key = issuer ? X509_get_pubkey(issuer) : NULL;
    if (!key)
        return SIGNATURE_UNKNOWN;
    if (!list->signer && X509_CRL_verify(list->crl, key) == 1) {
        list->signer = key;
        return SIGNATURE_GOOD;
    }
    enum signature signature = SIGNATURE_BAD;
    if (list->signer && EVP_PKEY_cmp(list->signer, key) == 1)
        signature = SIGNATURE_GOOD;
    else if (errno == ENOMEM)
        signature = SIGNATURE_UNKNOWN;
    EVP_PKEY_free(key);
    ERR_clear_error();
    return signature;
}

static bool names(const struct list *list, X509 *certificate)
{
    return X509_CRL_get0_by_cert(list->crl, NULL, certificate);
}

/* Learns early who signed the lists in the name of `issuer`, which decides what is kept. */
static void examine_lists(X509 *issuer)
{
    struct list *list = NULL;
    TAILQ_FOREACH (list, &lists, link) {
        if (list->is_examined || !bears_name(list, X509_get_subject_name(issuer)))
            continue;
        list->is_examined = true;
        if (check_signature(list, issuer) == SIGNATURE_BAD && list->generation == generation)
            LOG_FIELDS(LOG_WARN, LOG_TLS,
                       "a revocation list has the name of a CA but not its signature, and does not "
                       "apply to it",
                       LOG_TEXT("issuer", name_phrase(X509_CRL_get_issuer(list->crl)).text));
    }
}

/* By the newest file that had a list from `issuer`. If that is NULL, any list of its name counts.
 */
static bool is_revoked(X509 *certificate, X509 *issuer)
{
    if (issuer)
        examine_lists(issuer);
    struct list *list = TAILQ_FIRST(&lists);
    while (list && !names(list, certificate))
        list = TAILQ_NEXT(list, link);
    if (!list)
        return false; /* the usual case, in which no signature matters */
    uint64_t deciding_generation = 0;
    TAILQ_FOREACH (list, &lists, link) {
        if (list->generation < deciding_generation)
            break;
        if (!bears_name(list, X509_get_issuer_name(certificate)))
            continue;
        enum signature signature = check_signature(list, issuer);
        if (signature != SIGNATURE_BAD && names(list, certificate))
            return true;
        if (signature == SIGNATURE_GOOD)
            deciding_generation = list->generation;
    }
    return false;
}

/* NULL for an anchor that is an intermediate. */
static X509 *issuer_in(const STACK_OF(X509) *path, size_t index)
{
    X509 *certificate = sk_X509_value(path, index);
    if (index + 1 < sk_X509_num(path))
        return sk_X509_value(path, index + 1);
    return X509_check_issued(certificate, certificate) == X509_V_OK ? certificate : NULL;
}

X509 *revocation_find(const STACK_OF(X509) *path)
{
    X509 *revoked = NULL;
    pthread_mutex_lock(&lock);
    for (size_t i = 0; in_use && !revoked && i < sk_X509_num(path); i++)
        if (is_revoked(sk_X509_value(path, i), issuer_in(path, i)))
            revoked = sk_X509_value(path, i);
    pthread_mutex_unlock(&lock);
    return revoked;
}

bool revocation_has_stray_list(X509 *root, const STACK_OF(X509) *roots)
{
    bool is_stray = false;
    pthread_mutex_lock(&lock);
    for (struct list *list = TAILQ_FIRST(&lists); list && !is_stray;
         list = TAILQ_NEXT(list, link)) {
        is_stray = list->generation == generation && bears_name(list, X509_get_subject_name(root));
        for (size_t i = 0; is_stray && i < sk_X509_num(roots); i++) {
            X509 *other = sk_X509_value(roots, i);
            is_stray = X509_subject_name_cmp(other, root) != 0 ||
                       check_signature(list, other) == SIGNATURE_BAD;
        }
    }
    pthread_mutex_unlock(&lock);
    return is_stray;
}
