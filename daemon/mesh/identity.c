#include "mesh/identity.h"

/* Anything else has a meaning in a URI or a policy, where two readers could disagree about it. */
static bool is_part_character(char character)
{
    return (character >= 'a' && character <= 'z') || (character >= 'A' && character <= 'Z') ||
           (character >= '0' && character <= '9') || character == '.' || character == '-' ||
           character == '_';
}

/* Takes `label` and the part after it. */
static bool take_part(const char **at, const char *end, const char *label, const char **part,
                      size_t *length)
{
    size_t label_length = strlen(label);
    if ((size_t)(end - *at) <= label_length || memcmp(*at, label, label_length) != 0)
        return false;
    *at += label_length;
    *part = *at;
    while (*at < end && is_part_character(**at))
        ++*at;
    *length = (size_t)(*at - *part);
    bool is_empty_or_relative = *length <= 2 && memcmp(*part, "..", *length) == 0;
    return !is_empty_or_relative;
}

bool identity_parse(const char *uri, size_t length, struct identity_parts *out)
{
    if (length == 0 || length > IDENTITY_MOST_BYTES)
        return false;
    const char *end = uri + length;
    return take_part(&uri, end, IDENTITY_SCHEME, &out->trust_domain, &out->trust_domain_length) &&
           out->trust_domain_length <= TRUST_DOMAIN_MOST_BYTES &&
           take_part(&uri, end, "/ns/", &out->namespace, &out->namespace_length) &&
           take_part(&uri, end, "/sa/", &out->service_account, &out->service_account_length) &&
           uri == end;
}
