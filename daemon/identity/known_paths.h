/* The last few chains that a thread has verified. Many tunnels go to one certificate, since the
 * pods of a service account share theirs on a node, and its path is a fifth of a handshake's work.
 * Each peer still proves that it holds the key. */
#pragma once

#include "identity/trust.h"
#include "identity/verify.h"

/* With the chain itself, all that a verdict rests on. */
struct path_terms {
    struct trust *roots;
    enum path_purpose purpose;
    uint64_t revocation_generation;
    int64_t wall_ms;
};

/* Who `presented` was found to be, or NULL. It says which roots to ask known_paths_recall for. */
const char *known_paths_identity(const STACK_OF(CRYPTO_BUFFER) *presented);
/* Fills the zeroed `peer`, but for is_federated, if the chain would pass again on these terms. */
bool known_paths_recall(const STACK_OF(CRYPTO_BUFFER) *presented, const struct path_terms *terms,
                        struct verified_peer *peer);
void known_paths_note(const STACK_OF(CRYPTO_BUFFER) *presented, const struct path_terms *terms,
                      const struct verified_peer *peer);
