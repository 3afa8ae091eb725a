/* The files that `istioctl x workload entry configure` writes, as a configuration file of ours. */
#pragma once

#include "base/error.h"

#include <jansson.h>

#define VM_ROOTS_FILE "root-cert.pem"
#define VM_TOKEN_FILE "istio-token"

/* The first three may be NULL. */
struct vm_choices {
    const char *address;
    const char *name;
    const char *istiod;
    const char *identity_folder;
};

/* It expects the two files above beside it. NULL on failure. */
json_t *vm_files_translate(const char *folder, const struct vm_choices *choices,
                           struct error *error);
