/* The revocation lists in force. Their file is trusted as the roots' is: a list applies to every
 * certificate that bears its issuer's name, whatever the list's dates or signature. */
#pragma once

#include "tls/pem.h"

/* See cert_store_set_revocations. */
bool revocation_replace(const struct pem_text *text, struct error *error);

/* The rest may be called from any thread. */

uint64_t revocation_generation(void);
bool revocation_in_use(void);
/* The first certificate of `chain` that a list names, or NULL. */
X509 *revocation_find(const STACK_OF(X509) *chain);
