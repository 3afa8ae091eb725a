/* Istio's AuthorizationPolicy, as istiod translates it for a proxy that sees only TCP. */
#pragma once

#include "source/file/istio_object.h"

/* Adds its policy to the tree. False, with a note, if it is not for such a proxy. */
bool authorization_policy_translate(const struct istio_object *object);
