#include "identity/path.h"

#include "identity/certificate.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>
#include <time.h>

/* A few certificates of one name make more paths than could ever be tried. */
enum {
    MOST_STEPS = 128,      /* from a certificate to a possible issuer among the intermediates */
    MOST_SIGNATURES = 100, /* in all the paths that are verified */
};

struct search {
    const struct path_query *query;
    X509 *trail[CHAIN_MOST_LENGTH]; /* from the leaf upwards */
    size_t length;
    size_t steps;
    size_t signatures;
    STACK_OF(X509) *found;
    struct path_fault *fault;
    int fault_weight;
};

bool path_fault_set(struct path_fault *fault, uint8_t alert, const X509 *culprit,
                    const char *format, ...)
{
    fault->alert = alert;
    fault->culprit = culprit;
    FORMAT_INTO(fault->predicate.text, format);
    return false;
}

static struct phrase time_phrase(int64_t wall_ms)
{
    struct phrase phrase = {""};
    time_t seconds = wall_ms / 1000;
    struct tm parts;
    if (gmtime_r(&seconds, &parts))
        strftime(phrase.text, sizeof phrase.text, "%FT%TZ", &parts);
    return phrase;
}

/* `code` is BoringSSL's. Returns false. */
static bool explain(int code, const X509 *culprit, enum path_purpose purpose,
                    struct path_fault *fault)
{
    switch (code) {
    case X509_V_ERR_CERT_HAS_EXPIRED:
        return path_fault_set(fault, SSL_AD_CERTIFICATE_EXPIRED, culprit, "expired at %s",
                              time_phrase(certificate_expiry_ms(culprit)).text);
    case X509_V_ERR_CERT_NOT_YET_VALID:
        return path_fault_set(fault, SSL_AD_CERTIFICATE_EXPIRED, culprit,
                              "is not valid until %s; compare the clocks",
                              time_phrase(certificate_start_ms(culprit)).text);
    case X509_V_ERR_UNABLE_TO_GET_ISSUER_CERT:
    case X509_V_ERR_UNABLE_TO_GET_ISSUER_CERT_LOCALLY:
    case X509_V_ERR_UNABLE_TO_VERIFY_LEAF_SIGNATURE:
    case X509_V_ERR_DEPTH_ZERO_SELF_SIGNED_CERT:
    case X509_V_ERR_SELF_SIGNED_CERT_IN_CHAIN:
    case X509_V_ERR_CERT_SIGNATURE_FAILURE:
        return path_fault_set(fault, SSL_AD_UNKNOWN_CA, culprit,
                              "has an unknown issuer, \"%s\": none of our trusted roots signed it",
                              name_phrase(X509_get_issuer_name(culprit)).text);
    case X509_V_ERR_INVALID_PURPOSE:
        return path_fault_set(fault, SSL_AD_UNSUPPORTED_CERTIFICATE, culprit,
                              "has a key usage that does not allow %s",
                              purpose == PATH_FOR_SERVER ? "serverAuth" : "clientAuth");
    default:
        return path_fault_set(fault, SSL_AD_BAD_CERTIFICATE, culprit, "is invalid: %s",
                              X509_verify_cert_error_string(code));
    }
}

/* A wrong turn shows as an unknown issuer, and a leftover as a date. Anything else says more. */
static int weight_of(const struct path_fault *fault, const X509 *leaf)
{
    if (fault->alert == SSL_AD_UNKNOWN_CA)
        return 1;
    return fault->alert == SSL_AD_CERTIFICATE_EXPIRED && fault->culprit != leaf ? 2 : 3;
}

static void note_fault(struct search *search, const struct path_fault *fault)
{
    int weight = weight_of(fault, search->query->leaf);
    if (weight <= search->fault_weight)
        return;
    search->fault_weight = weight;
    *search->fault = *fault;
    if (fault->culprit == search->query->leaf)
        search->fault->culprit = NULL;
}

/* Which algorithms BoringSSL refuses depends on its version. An anchor's signature proves nothing,
 * so it may be of any kind. */
static bool check_strength(const STACK_OF(X509) *path, struct path_fault *fault)
{
    for (size_t i = 0; i < sk_X509_num(path); i++) {
        X509 *certificate = sk_X509_value(path, i);
        bool is_anchor = i + 1 == sk_X509_num(path);
        if (!certificate_key_is_strong(certificate) ||
            (!is_anchor && !certificate_signature_is_strong(certificate)))
            return path_fault_set(fault, SSL_AD_BAD_CERTIFICATE, certificate, "is too weak: %s",
                                  certificate_strength_rule());
    }
    return true;
}

/* BoringSSL looks at the extensions of every issuer but the anchor. Without this, a pinned
 * certificate of a server could sign for anyone. */
static bool check_anchor(const STACK_OF(X509) *path, struct path_fault *fault)
{
    size_t length = sk_X509_num(path);
    X509 *anchor = sk_X509_value(path, length - 1);
    if (length > 1 && !X509_check_ca(anchor))
        return path_fault_set(fault, SSL_AD_BAD_CERTIFICATE, anchor,
                              "is no CA's: its basic constraints do not let it sign certificates");
    return !(X509_get_extension_flags(anchor) & EXFLAG_CRITICAL) ||
           explain(X509_V_ERR_UNHANDLED_CRITICAL_EXTENSION, anchor, PATH_FOR_EITHER, fault);
}

static bool out_of_memory(struct path_fault *fault)
{
    return path_fault_set(fault, SSL_AD_INTERNAL_ERROR, NULL, "did not fit in memory");
}

static bool configure(X509_STORE_CTX *context, const struct path_query *query)
{
    X509_STORE_CTX_set_flags(context, X509_V_FLAG_PARTIAL_CHAIN);
    X509_STORE_CTX_set_time(context, 0, query->wall_ms / 1000);
    return query->purpose == PATH_FOR_EITHER ||
           X509_STORE_CTX_set_default(context, query->purpose == PATH_FOR_SERVER ? "ssl_server"
                                                                                 : "ssl_client");
}

static bool judge(struct search *search, X509_STORE_CTX *context, struct path_fault *fault)
{
    const struct path_query *query = search->query;
    if (X509_verify_cert(context) != 1) {
        const X509 *culprit = X509_STORE_CTX_get_current_cert(context);
        return explain(X509_STORE_CTX_get_error(context), culprit ? culprit : query->leaf,
                       query->purpose, fault);
    }
    const STACK_OF(X509) *path = X509_STORE_CTX_get0_chain(context);
    if (!check_anchor(path, fault) || !check_strength(path, fault) ||
        (query->accept && !query->accept(path, query->context, fault)))
        return false;
    search->found = X509_STORE_CTX_get1_chain(context);
    return search->found || out_of_memory(fault);
}

/* Has BoringSSL verify the trail, with nothing but `anchor` to trust. */
static void try_anchor(struct search *search, X509 *anchor)
{
    search->signatures += search->length;
    X509_STORE *store = X509_STORE_new();
    X509_STORE_CTX *context = X509_STORE_CTX_new();
    STACK_OF(X509) *intermediates = sk_X509_new_null();
    bool ready = store && context && intermediates && X509_STORE_add_cert(store, anchor);
    for (size_t i = 1; ready && i < search->length; i++)
        ready = sk_X509_push(intermediates, search->trail[i]);
    ready = ready && X509_STORE_CTX_init(context, store, search->query->leaf, intermediates) &&
            configure(context, search->query);
    struct path_fault fault;
    if (!(ready ? judge(search, context, &fault) : out_of_memory(&fault))) {
        /* BoringSSL looks at an anchor's dates before it finds that the anchor is a namesake. */
        X509 *top = search->trail[search->length - 1];
        if (fault.culprit == anchor && X509_cmp(top, anchor) != 0 &&
            !certificate_is_signed_by(top, anchor))
            explain(X509_V_ERR_CERT_SIGNATURE_FAILURE, top, search->query->purpose, &fault);
        note_fault(search, &fault);
    }
    X509_STORE_CTX_free(context);
    X509_STORE_free(store);
    sk_X509_free(intermediates);
}

static bool is_exhausted(const struct search *search)
{
    return search->steps >= MOST_STEPS || search->signatures >= MOST_SIGNATURES;
}

static bool goes_on(const struct search *search)
{
    return !search->found && !is_exhausted(search);
}

/* A path never needs one name and key twice (RFC 4158, 5.2). */
static bool would_loop(const struct search *search, const X509 *issuer)
{
    for (size_t i = 0; i < search->length; i++)
        if (X509_subject_name_cmp(search->trail[i], issuer) == 0 &&
            ASN1_STRING_cmp(X509_get0_pubkey_bitstr(search->trail[i]),
                            X509_get0_pubkey_bitstr(issuer)) == 0)
            return true;
    return false;
}

/* Steps onto `certificate`, and tries each anchor that may have issued it. */
static void step_onto(struct search *search, X509 *certificate)
{
    const STACK_OF(X509) *anchors = search->query->anchors;
    search->trail[search->length++] = certificate;
    for (size_t i = 0; goes_on(search) && i < sk_X509_num(anchors); i++) {
        X509 *anchor = sk_X509_value(anchors, i);
        if (X509_check_issued(anchor, certificate) == X509_V_OK ||
            (search->length == 1 && X509_cmp(anchor, certificate) == 0))
            try_anchor(search, anchor);
    }
    search->steps++;
}

/* The next intermediate from `*index` on that may have issued the top of the trail, or NULL. It
 * goes by names and key identifiers alone, so no key that a peer chose is used before a root
 * vouches for it. */
static X509 *next_issuer(const struct search *search, size_t *index)
{
    const STACK_OF(X509) *intermediates = search->query->intermediates;
    while (search->length < CHAIN_MOST_LENGTH && *index < sk_X509_num(intermediates)) {
        X509 *issuer = sk_X509_value(intermediates, (*index)++);
        if (X509_check_issued(issuer, search->trail[search->length - 1]) == X509_V_OK &&
            !would_loop(search, issuer))
            return issuer;
    }
    return NULL;
}

STACK_OF(X509) *path_find(const struct path_query *query, struct path_fault *fault)
{
    struct search search = {.query = query, .fault = fault};
    size_t resume_at[CHAIN_MOST_LENGTH] = {0}; /* for each place on the trail */
    struct path_fault dead_end;
    step_onto(&search, query->leaf);
    while (goes_on(&search) && search.length > 0) {
        X509 *issuer = next_issuer(&search, &resume_at[search.length - 1]);
        if (issuer) {
            resume_at[search.length] = 0;
            step_onto(&search, issuer);
        } else {
            explain(X509_V_ERR_UNABLE_TO_GET_ISSUER_CERT, search.trail[--search.length],
                    query->purpose, &dead_end);
            note_fault(&search, &dead_end);
        }
    }
    if (!search.found && search.length > 0)
        path_fault_set(fault, SSL_AD_BAD_CERTIFICATE, NULL,
                       "has too many possible paths to a root; send only the intermediates that "
                       "it needs");
    ERR_clear_error();
    return search.found;
}
