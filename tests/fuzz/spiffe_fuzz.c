/* The same bytes as each of SPIFFE's answers, and as a bundle's file. A credential that comes of
 * them is for the identity that was asked for, and has roots. */
#include "base/arena.h"
#include "fuzz.h"
#include "source/spiffe/spiffe_decode.h"

#define IDENTITY "spiffe://example.org/a"

static void check(enum grant_outcome outcome, const struct credential *credential)
{
    REQUIRE((outcome == GRANT_FOUND) == (credential != NULL));
    if (credential) {
        REQUIRE(strcmp(credential_identity(credential), IDENTITY) == 0);
        REQUIRE(sk_X509_num(credential_trust(credential)->anchors) > 0 &&
                credential_bundles(credential));
    }
    credential_unref(credential);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct error error;
    struct trust *roots = NULL;
    REQUIRE(bundle_parse(&(struct pem_text){"bundle", data, size}, &roots, &error) || !roots);
    trust_release(roots);

    /* The first byte tells where the node's bundles end, in units of 4 bytes. */
    size_t start = MIN(size, 1);
    size_t split = size > 0 ? MIN(size, start + 4 * (size_t)data[0]) : 0;
    ProtobufCBinaryData first = {split - start, (uint8_t *)data + start};
    ProtobufCBinaryData rest = {size - split, (uint8_t *)data + split};
    struct arena arena = {0};
    struct bundles node = {0};
    const Spiffe__NodeBundles *bundles =
        arena_unpack(&arena, &spiffe__node_bundles__descriptor, first);
    if (bundles)
        spiffe_decode_bundles(bundles, &(struct bundles){0}, &node, &error);
    const Spiffe__Grants *grants = arena_unpack(&arena, &spiffe__grants__descriptor, rest);
    if (grants) {
        const struct credential *credential = NULL;
        enum grant_outcome outcome = spiffe_decode_grant(grants, IDENTITY, &credential, &error);
        check(outcome, credential);
    }
    const Spiffe__DelegatedGrants *delegated =
        arena_unpack(&arena, &spiffe__delegated_grants__descriptor, rest);
    if (delegated) {
        const struct credential *credential = NULL;
        enum grant_outcome outcome =
            spiffe_decode_delegated(delegated, IDENTITY, &node, &credential, &error);
        check(outcome, credential);
    }
    bundles_free(&node);
    arena_free(&arena);
    return 0;
}
