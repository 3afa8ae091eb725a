/* Certificates from a SPIFFE agent, by the API that the settings name. For the control thread only.
 */
#pragma once

#include "base/error.h"
#include "source/issuer.h"

/* Wanting a key again changes nothing, unless the identity is another. */
extern const struct issuer spiffe_issuer;

/* The addresses of the API in use: one or two, and then NULL. False if one is missing or wrong. */
bool spiffe_check_settings(const char *addresses[3], struct error *error);
bool spiffe_start(struct error *error);
/* Wants a certificate for each pod in the pod store, for the identity that the mesh gives it. */
void spiffe_follow_pods(void);
