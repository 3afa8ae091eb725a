#include "mesh/identity.h"
#include <stdio.h>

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

static bool take_domain(const char **at, const char *end, const char *label,
                        struct identity_parts *out)
{
    return take_part(at, end, label, &out->trust_domain, &out->trust_domain_length) &&
           out->trust_domain_length <= TRUST_DOMAIN_MOST_BYTES;
}

static bool read_istio_path(const char *at, const char *end, struct identity_parts *out)
{
    return take_part(&at, end, "/ns/", &out->namespace, &out->namespace_length) &&
           take_part(&at, end, "/sa/", &out->service_account, &out->service_account_length) &&
           at == end;
}

bool identity_parse(const char *uri, size_t length, struct identity_parts *out)
{
    if (length == 0 || length > IDENTITY_MOST_BYTES)
        return false;
    const char *end = uri + length;
    if (!take_domain(&uri, end, IDENTITY_SCHEME, out))
        return false;
    if (read_istio_path(uri, end, out))
        return true;
    *out =
        (struct identity_parts){out->trust_domain, .trust_domain_length = out->trust_domain_length};
    const char *segment;
    size_t segment_length;
    while (take_part(&uri, end, "/", &segment, &segment_length))
        if (uri == end)
            return true;
    return false;
}

struct trust_domain trust_domain_of(const char *identity)
{
    struct trust_domain domain;
    const char *start = identity + strlen(IDENTITY_SCHEME);
    snprintf(domain.text, sizeof domain.text, "%.*s", (int)strcspn(start, "/"), start);
    return domain;
}

bool trust_domain_parse(const char *text, struct trust_domain *out)
{
    const char *end = text + strlen(text);
    bool has_scheme = strncmp(text, IDENTITY_SCHEME, strlen(IDENTITY_SCHEME)) == 0;
    struct identity_parts parts;
    if (!take_domain(&text, end, has_scheme ? IDENTITY_SCHEME : "", &parts) || text != end)
        return false;
    memcpy(out->text, parts.trust_domain, parts.trust_domain_length + 1);
    return true;
}

bool trust_domain_is_listed(const char *domain, const char *list)
{
    static const char separators[] = ", \t\r\n";
    const char *at = list;
    while (*(at += strspn(at, separators))) {
        size_t item_length = strcspn(at, separators);
        if (item_length == strlen(domain) && memcmp(at, domain, item_length) == 0)
            return true;
        at += item_length;
    }
    return false;
}
