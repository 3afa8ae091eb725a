/* Istio as the source of truth: xDS first, and after its first sync the CA and the local pods. */
#pragma once

#include "base/error.h"

/* Call on the control thread, after proxy_start and after any local YAML is loaded. It sets the
 * readiness blockers. With xDS disabled, the pods are served at once. */
bool istio_start(struct error *error);
/* For a drain: takes no further pods. xDS and the CA go on serving the flows that remain. */
void istio_stop(void);
