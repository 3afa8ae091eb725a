#include "mesh/identity.h"

#include <string.h>

/* Takes `label` and the segment after it, which runs up to a slash or the end. */
static bool take_part(const char **at, const char *end, const char *label, const char **part,
                      size_t *length)
{
    size_t label_length = strlen(label);
    if ((size_t)(end - *at) <= label_length || memcmp(*at, label, label_length) != 0)
        return false;
    *part = *at + label_length;
    const char *slash = memchr(*part, '/', (size_t)(end - *part));
    *at = slash ? slash : end;
    *length = (size_t)(*at - *part);
    return *length > 0;
}

bool identity_parse(const char *uri, size_t length, struct identity_parts *out)
{
    if (length == 0 || length > IDENTITY_MOST_BYTES)
        return false;
    for (size_t i = 0; i < length; i++) {
        if ((unsigned char)uri[i] <= ' ' || (unsigned char)uri[i] > '~')
            return false;
    }
    const char *end = uri + length;
    return take_part(&uri, end, IDENTITY_SCHEME, &out->trust_domain, &out->trust_domain_length) &&
           take_part(&uri, end, "/ns/", &out->namespace, &out->namespace_length) &&
           take_part(&uri, end, "/sa/", &out->service_account, &out->service_account_length) &&
           uri == end;
}
