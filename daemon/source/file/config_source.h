/* The file or folder as the source of the settings, the mesh, the certificates and the local pods.
 * For the control thread only. */
#pragma once

#include "pod/pod.h"
#include "source/file/config_file.h"
#include "source/issuer.h"

/* Before any thread begins: reads the file and sets `settings`. `path` must last. */
bool config_source_load(const char *path, struct error *error);
/* Serves what was loaded, and follows the certificate, key and root files.
 * `issuer` has been started, or is NULL if the settings name none. */
bool config_source_start(pod_lender *lender, const struct issuer *issuer, struct error *error);
/* Applies the file again, all or nothing. `on_over` runs before the outcome is logged: at once, or
 * when the lender has answered. Reloads that are asked for until then become one. */
void config_source_reload(void (*on_over)(bool is_applied));
/* The key file of a served workload, or NULL. */
const char *config_source_key_path(const char *uid);

/* In place of a start: finds what would stop one, short of entering any namespace. One that
 * does not exist yet is only a warning in the log. With `audit`, a faulty certificate or key, which
 * would stop only its own workload, is an error too. */
bool config_source_check(bool audit, struct error *error);
/* In place of a start: takes in only the mesh, so no key need be readable. */
bool config_source_load_mesh(struct error *error);

/* After a start or config_source_load_mesh, and until the next reload. NULL unless the file makes
 * `workload` the host. */
const struct host_capture *config_source_host_capture(const struct workload *workload);
/* The same, whichever workload the host is. NULL if the file has none. */
const struct host_capture *config_source_own_capture(void);
/* Whether `workload` is one of the file's localWorkloads. */
bool config_source_serves(const struct workload *workload);
/* Likewise, the file as it is served. NULL under Istio. */
const struct config_file *config_source_file(void);
/* In a carrier: exchanges that with `copy`, which has only what those four read. */
void config_source_swap_copy(struct config_file *copy);
