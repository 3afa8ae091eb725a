/* The file or folder of a proxy that runs without Kubernetes, and the files that it names. Reading
 * changes nothing in the daemon. Every message begins with the file at fault. */
#pragma once

#include "base/arena.h"
#include "identity/credential.h"
#include "mesh/mesh_change.h"
#include "settings/settings.h"
#include "source/file/fleet.h"
#include "source/file/host_capture.h"

enum {
    CONFIG_MOST_LOCAL_WORKLOADS = 4096,
    CONFIG_MOST_ROOT_FILES = 64,
    CONFIG_DIGEST_SIZE = 45, /* SHA-256 in base 64, and a NUL */
};

/* Paths are as seen from the working folder. */
struct local_workload {
    const char *title; /* its place in the file, for messages */
    const char *uid;   /* NAMESPACE/NAME: of the pod */
    const char *name;
    const char *namespace;
    const char *service_account;
    const char *namespace_path; /* one of these two is NULL */
    struct host_place *host;
    const char *certificate_path; /* NULL, with the next, if an issuer gives the certificate */
    const char *key_path;
    const char *identity;                /* a name; from config_file_read_mesh */
    const char *certificate_key;         /* in the certificate store; likewise */
    const struct credential *credential; /* from config_file_read_credentials, if it has files */
};

/* Starts zeroed. Free it whatever the results. */
struct config_file {
    const char *path;   /* the caller's */
    struct arena arena; /* holds the text, and `workloads` */
    const char *title;  /* the file or folder that was read for it */
    const char *anchor; /* a path in the folder at which relative paths start */
    struct config_tree tree;
    struct fleet fleet;
    json_t *notes;                   /* texts: what is taken, but may not be meant */
    char digest[CONFIG_DIGEST_SIZE]; /* of the files' bytes, as text */
    struct settings settings;        /* with the variables applied */
    const char *root_paths[CONFIG_MOST_ROOT_FILES];
    size_t root_count;
    struct local_workload *workloads;
    size_t workload_count;
    const struct local_workload *host; /* the one of them that is the machine, or NULL */
    struct host_capture capture;       /* the host's; from config_file_read_mesh */
};

/* Reads all but the mesh, and opens none of the files that it names. A NAME.json that does not
 * exist stands for NAME.yaml or the folder NAME.d, so that one unit file serves all three. */
bool config_file_read(const char *path, struct config_file *out, struct error *error);
/* Fails if the file has hosts, and this machine is not among them. The tools do not mind. */
bool config_file_has_place(const struct config_file *config, struct error *error);
/* Runs the file's tests too. Once only, since it frees the tree. The mesh takes defaults from the
 * daemon's settings. */
bool config_file_read_mesh(struct config_file *config, struct mesh_change *change,
                           struct error *error);
/* After the mesh. */
bool config_file_read_credentials(struct config_file *config, struct error *error);
void config_file_free(struct config_file *config);

/* The two steps of reading one credential. `roots` starts empty; free it whatever the result. A
 * file that cannot be used is an error, but the roots of the others are still there. */
bool config_file_read_roots(const struct config_file *config, struct buffer *roots,
                            struct error *error);
const struct credential *local_workload_read_credential(const struct local_workload *workload,
                                                        const struct buffer *roots,
                                                        struct error *error);
/* Finds the faults that do not stop a credential from loading: see identity/credential_audit.h. */
bool local_workload_audit(const struct local_workload *workload, struct error *error);
