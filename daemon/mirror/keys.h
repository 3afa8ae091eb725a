/* The keys that a carrier may have handshakes signed with, by number. The keeper's. */
#pragma once

#include "identity/credential.h"

/* These two are for the control thread. */

/* The number of the credential that the store now has for `store_key`; 0 when out of memory. */
uint32_t keys_offer(const char *store_key, const struct credential *credential);
/* The store has another credential for `store_key`, or none. Unless it was withdrawn, the former
 * one still signs the handshakes that have begun with it. */
void keys_retire(const char *store_key, const struct credential *present, bool is_withdrawn);

/* From any thread: a reference, or NULL. */
const struct credential *keys_find(uint32_t number);
