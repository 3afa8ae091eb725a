/* The revocation lists in force. A list applies, whatever its dates, to the certificates of the CA
 * that signed it. One that only bears a CA's name neither revokes nor lifts anything: that CA's
 * earlier list stays in force. */
#pragma once

#include "base/arena.h"
#include "identity/pem.h"

/* See cert_store_set_revocations. */
bool revocation_replace(const struct pem_text *text, struct error *error);

/* The rest may be called from any thread. */

/* For a successor, whose file may be gone: the lists in force, as PEM texts in `arena`, newest
 * first. False when out of memory. */
bool revocation_save(struct arena *arena, ProtobufCBinaryData **files, size_t *count);
/* Before any file is loaded. */
bool revocation_restore(const ProtobufCBinaryData *files, size_t count, struct error *error);

uint64_t revocation_generation(void);
bool revocation_in_use(void);
/* The first revoked certificate of `path`, which runs from leaf to trust anchor, or NULL. */
X509 *revocation_find(const STACK_OF(X509) *path);
/* Whether the file has a list in the name of `root` that no CA of that name in `roots` signed. */
bool revocation_has_stray_list(X509 *root, const STACK_OF(X509) *roots);
