#include "identity/credential_audit.h"

#include "identity/revocation.h"
#include "identity/trust.h"
#include "identity/verify.h"

#include <openssl/ssl.h>
#include <sys/stat.h>

static bool verifies(const struct credential *credential, enum path_purpose purpose,
                     int64_t wall_ms, struct verify_failure *failure)
{
    struct verified_peer self = {0};
    bool good = verify_chain(credential_chain(credential), credential, "", purpose, wall_ms, &self,
                             failure);
    verified_peer_free(&self);
    return good;
}

static bool audit_lists(const STACK_OF(X509) *roots, struct error *error)
{
    for (size_t i = 0; revocation_in_use() && i < sk_X509_num(roots); i++) {
        X509 *root = sk_X509_value(roots, i);
        if (revocation_has_stray_list(root, roots))
            return error_set(error,
                             "a revocation list has the name of its trust root \"%s\" but not that "
                             "root's signature, so it revokes nothing; have the CA sign it again",
                             name_phrase(X509_get_subject_name(root)).text);
    }
    return true;
}

bool credential_audit(const struct credential *credential, int64_t wall_ms, struct error *error)
{
    struct verify_failure failure;
    /* A workload that only dials, or only serves, needs only that key usage. */
    if (!verifies(credential, PATH_FOR_CLIENT, wall_ms, &failure) &&
        (failure.alert != SSL_AD_UNSUPPORTED_CERTIFICATE ||
         !verifies(credential, PATH_FOR_SERVER, wall_ms, &failure))) {
        *error = failure.error;
        return false;
    }
    return audit_lists(credential_trust(credential)->anchors, error);
}

bool key_file_audit(const char *path, struct error *error)
{
    struct stat status;
    if (stat(path, &status) != 0 || !(status.st_mode & (S_IROTH | S_IWOTH)))
        return true; /* whoever reads the key reports a file that is gone */
    return error_set(
        error,
        "%s: everyone may %s this private key (mode %04o). Use chmod o= on it or, for a "
        "Kubernetes secret, set defaultMode: 0440",
        path, status.st_mode & S_IROTH ? "read" : "replace", status.st_mode & ALLPERMS);
}
