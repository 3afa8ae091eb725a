/* SPIFFE ids: an accepted one is exactly its parts, so no two spellings name one identity. */
#include "fuzz.h"
#include "mesh/identity.h"

#include <ctype.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct identity_parts parts;
    if (!identity_parse((const char *)data, size, &parts))
        return 0;
    struct buffer uri = {0};
    if (parts.namespace)
        buffer_printf(&uri, "spiffe://%.*s/ns/%.*s/sa/%.*s", (int)parts.trust_domain_length,
                      parts.trust_domain, (int)parts.namespace_length, parts.namespace,
                      (int)parts.service_account_length, parts.service_account);
    REQUIRE(!parts.namespace || (uri.length == size && memcmp(uri.data, data, size) == 0));
    size_t slashes = 0;
    for (size_t i = strlen(IDENTITY_SCHEME); i < size; i++) {
        slashes += data[i] == '/';
        REQUIRE(isalnum(data[i]) || (data[i] != 0 && strchr("/.-_", data[i])));
    }
    REQUIRE(parts.namespace ? slashes == 4 : slashes > 0 && !parts.service_account);
    REQUIRE(data[size - 1] != '/' &&
            !memmem(parts.trust_domain, size - strlen(IDENTITY_SCHEME), "//", 2));
    REQUIRE(!memmem(data, size, "/./", 3) && !memmem(data, size, "/../", 4));
    buffer_free(&uri);
    return 0;
}
