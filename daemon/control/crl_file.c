#include "control/crl_file.h"

#include "base/file.h"
#include "base/log.h"
#include "base/settings.h"
#include "io/file_watch.h"
#include "tls/cert_store.h"

#include <errno.h>

static struct file_watch *watch;

static bool load(struct error *error)
{
    struct buffer bytes = {0};
    if (!file_read(settings.crl_path, PEM_MOST_BYTES, &bytes, error) && errno != ENOENT)
        return false;
    bool ok = cert_store_set_revocations(
        &(struct pem_text){settings.crl_path, bytes.data, bytes.length}, error);
    if (ok)
        LOG_FIELDS(LOG_INFO, LOG_TLS,
                   bytes.length > 0 ? "revocation lists loaded"
                                    : "the revocation file is missing or empty; nothing is revoked",
                   LOG_TEXT("path", settings.crl_path));
    buffer_free(&bytes);
    return ok;
}

static void on_change(UNUSED void *context)
{
    struct error error;
    if (!load(&error))
        LOG_FIELDS(LOG_ERROR, LOG_TLS,
                   "the revocation file is unusable; the old lists stay in force",
                   LOG_TEXT("error", error.text));
}

bool crl_file_start(struct error *error)
{
    if (settings.crl_path[0] == '\0')
        return true;
    watch = file_watch_new(&settings.crl_path, 1, on_change, NULL, error);
    return (watch && load(error)) || error_prefix(error, "CRL_PATH");
}
