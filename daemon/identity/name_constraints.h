/* A CA's constraints on URIs (RFC 5280, 4.2.1.10), held against trust domains. BoringSSL checks
 * them too, but finds a URI's host by rules that differ among its versions. */
#pragma once

#include "base/prelude.h"

#include <openssl/x509.h>

/* False, too, if the constraints cannot be read. */
bool name_constraints_allow(const X509 *authority, const char *identity);
