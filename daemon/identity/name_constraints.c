#include "identity/name_constraints.h"

#include "mesh/identity.h"

#include <openssl/x509v3.h>
#include <strings.h>

enum coverage {
    COVERAGE_NO_URIS, /* the subtrees are all for other kinds of name */
    COVERAGE_OUTSIDE,
    COVERAGE_INSIDE,
};

/* With a leading dot, a base stands for the hosts below it. Without, it is one host. */
static bool base_covers(const ASN1_STRING *base, const struct identity_parts *parts)
{
    const char *text = (const char *)ASN1_STRING_get0_data(base);
    size_t length = (size_t)ASN1_STRING_length(base);
    bool fits = length > 0 && text[0] == '.' ? length < parts->trust_domain_length
                                             : length == parts->trust_domain_length;
    return fits && strncasecmp(parts->trust_domain + parts->trust_domain_length - length, text,
                               length) == 0;
}

static enum coverage coverage_of(const STACK_OF(GENERAL_SUBTREE) *subtrees,
                                 const struct identity_parts *parts)
{
    enum coverage coverage = COVERAGE_NO_URIS;
    for (size_t i = 0; coverage != COVERAGE_INSIDE && i < sk_GENERAL_SUBTREE_num(subtrees); i++) {
        const GENERAL_NAME *base = sk_GENERAL_SUBTREE_value(subtrees, i)->base;
        if (base->type == GEN_URI)
            coverage = base_covers(base->d.ia5, parts) ? COVERAGE_INSIDE : COVERAGE_OUTSIDE;
    }
    return coverage;
}

bool name_constraints_allow(const X509 *authority, const char *identity)
{
    if (X509_get_ext_by_NID(authority, NID_name_constraints, -1) < 0)
        return true;
    NAME_CONSTRAINTS *constraints = X509_get_ext_d2i(authority, NID_name_constraints, NULL, NULL);
    struct identity_parts parts;
    bool allowed = constraints && identity_parse(identity, strlen(identity), &parts) &&
                   coverage_of(constraints->permittedSubtrees, &parts) != COVERAGE_OUTSIDE &&
                   coverage_of(constraints->excludedSubtrees, &parts) != COVERAGE_INSIDE;
    NAME_CONSTRAINTS_free(constraints);
    return allowed;
}
