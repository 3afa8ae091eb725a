/* Faults of a credential that loads. They harm only its own workload, so they fail `check` and
 * `doctor`, but never a start or a reload. */
#pragma once

#include "identity/credential.h"

/* Whether a peer with the same roots and revocation lists would accept it, in either role, and
 * whether the lists in the names of its roots are theirs. */
bool credential_audit(const struct credential *credential, int64_t wall_ms, struct error *error);
/* Whether the file's mode keeps everyone but its owner and group out. */
bool key_file_audit(const char *path, struct error *error);
