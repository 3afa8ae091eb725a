/* What a pod's name tells of its workload. Logs have no more than that. */
#pragma once

#include "base/prelude.h"

/* The length of the name without what Kubernetes adds at random: "cart" of "cart-5b9d7c8f6-x2x4z".
 */
size_t owner_name_length(const char *name);
/* Likewise, and without a replica's number: "db" of "db-0". */
size_t family_name_length(const char *name);

/* Kubernetes' rules for a namespace, and for the value of a label that is not empty. */
bool is_namespace_name(const char *text);
bool is_label_value(const char *text);
