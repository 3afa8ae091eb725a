/* The certificate from istiod and its key, on disk. A VM's token is good for an hour, so after a
 * restart only these can tell istiod who it is.
 *
 * The confined daemon can make no file. So there are two, opened at the start and written in turn:
 * a crash in the middle of one leaves the other. */
#pragma once

#include "identity/credential.h"

/* Before the system calls are filtered. Without this, the others do nothing. */
bool kept_credential_open(const char *folder, struct error *error);
/* The one for `identity` that lasts longest, or NULL if none is valid any more. */
const struct credential *kept_credential_load(const char *identity);
bool kept_credential_store(const struct credential *credential, struct error *error);
/* Deletes the files in `folder`. */
void kept_credential_erase(const char *folder);
