/* Where the mesh, the identities and the pods come from. These are three choices, made here alone.
 * Each provider writes to its own store, and learns of the others only through theirs. For the
 * control thread only. */
#pragma once

#include "pod/pod.h"

struct sources {
    enum {
        MESH_FROM_FILE,
        MESH_FROM_YAML, /* ztunnel's local YAML, which may be absent */
        MESH_FROM_XDS,  /* on top of either */
    } mesh;
    enum {
        IDENTITIES_FROM_FILE,
        IDENTITIES_FROM_CA,
        IDENTITIES_FROM_SPIFFE,
    } identities; /* of the workloads that a file gives no certificate */
    enum {
        PODS_FROM_FILE,
        PODS_FROM_ZDS, /* istio-cni names them */
        PODS_OWN,      /* only the one that the daemon runs in */
    } pods;
    bool has_file; /* any of the three is the configuration file, which can be reloaded */
};
/* Constant once loaded. */
extern struct sources sources;

/* Before any thread begins. Reads the settings, from the file or else (NULL) the environment; gives
 * mesh/ and tls/ their part of them; and makes the choices. `config_path` must last. */
bool sources_load(const char *config_path, struct error *error);
/* All of that but the reading, for a carrier, which is given its settings. */
bool sources_configure(bool has_file, bool in_carrier, struct error *error);
/* In the keeper. Pods are served once the mesh is whole, and none is added during a drain. */
bool sources_start(pod_lender *lender, struct error *error);
