#include "identity/known_paths.h"

#include "base/name.h"

enum {
    KNOWN_PATHS = 16
};

static _Thread_local struct known_path {
    STACK_OF(CRYPTO_BUFFER) *presented; /* NULL in an empty place */
    struct path_terms terms;
    struct verified_peer peer;
} paths[KNOWN_PATHS];

static STACK_OF(CRYPTO_BUFFER) *copy_chain(const STACK_OF(CRYPTO_BUFFER) *chain)
{
    STACK_OF(CRYPTO_BUFFER) *copy = sk_CRYPTO_BUFFER_dup(chain);
    for (size_t i = 0; i < sk_CRYPTO_BUFFER_num(copy); i++)
        CRYPTO_BUFFER_up_ref(sk_CRYPTO_BUFFER_value(copy, i));
    return copy;
}

static bool copy_peer(const struct verified_peer *peer, struct verified_peer *copy)
{
    if (!(copy->chain = copy_chain(peer->chain)))
        return false;
    copy->identity = name_ref(peer->identity);
    copy->expiry_ms = peer->expiry_ms;
    return true;
}

static void forget(struct known_path *path)
{
    chain_free(path->presented);
    trust_release(path->terms.roots);
    verified_peer_free(&path->peer);
    *path = (struct known_path){0};
}

/* Without `terms`, for any purpose. */
static struct known_path *find(const STACK_OF(CRYPTO_BUFFER) *presented,
                               const struct path_terms *terms)
{
    for (struct known_path *path = paths; path < paths + KNOWN_PATHS; path++)
        if (path->presented && (!terms || terms->purpose == path->terms.purpose) &&
            chain_equal(path->presented, presented))
            return path;
    return NULL;
}

const char *known_paths_identity(const STACK_OF(CRYPTO_BUFFER) *presented)
{
    const struct known_path *path = find(presented, NULL);
    return path ? path->peer.identity : NULL;
}

bool known_paths_recall(const STACK_OF(CRYPTO_BUFFER) *presented, const struct path_terms *terms,
                        struct verified_peer *peer)
{
    const struct known_path *path = find(presented, terms);
    /* Equal sets of roots are one object, which our reference keeps from being reused. */
    return path && terms->roots == path->terms.roots &&
           terms->revocation_generation == path->terms.revocation_generation &&
           terms->wall_ms >= path->terms.wall_ms && terms->wall_ms < path->peer.expiry_ms &&
           copy_peer(&path->peer, peer);
}

void known_paths_note(const STACK_OF(CRYPTO_BUFFER) *presented, const struct path_terms *terms,
                      const struct verified_peer *peer)
{
    static _Thread_local unsigned turn;
    struct known_path *path = find(presented, terms) ?: &paths[turn++ % KNOWN_PATHS];
    forget(path);
    path->terms = *terms;
    trust_ref(terms->roots);
    if (!copy_peer(peer, &path->peer) || !(path->presented = copy_chain(presented)))
        forget(path);
}
