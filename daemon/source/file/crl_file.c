#include "source/file/crl_file.h"

#include "base/file.h"
#include "identity/cert_store.h"
#include "identity/revocation.h"
#include "io/file_watch.h"
#include "log/log.h"
#include "settings/settings.h"

static struct file_watch *watch;

enum outcome {
    OUTCOME_LOADED,
    OUTCOME_EMPTY,
    OUTCOME_MISSING,
    OUTCOME_UNUSABLE,
};

/* The last two outcomes set `error`. */
static enum outcome load(struct error *error)
{
    struct buffer bytes = {0};
    if (!file_read(settings.crl_path, PEM_MOST_BYTES, &bytes, error))
        return errno == ENOENT ? OUTCOME_MISSING : OUTCOME_UNUSABLE;
    bool loaded = cert_store_set_revocations(
        &(struct pem_text){settings.crl_path, bytes.data, bytes.length}, error);
    buffer_free(&bytes);
    if (!loaded)
        return OUTCOME_UNUSABLE;
    return revocation_in_use() ? OUTCOME_LOADED : OUTCOME_EMPTY;
}

static void report(enum outcome outcome, const struct error *error)
{
    switch (outcome) {
    case OUTCOME_LOADED:
    case OUTCOME_EMPTY:
        LOG_FIELDS(LOG_INFO, LOG_TLS,
                   outcome == OUTCOME_LOADED ? "revocation lists loaded"
                                             : "the revocation file is empty; nothing is revoked",
                   LOG_TEXT("path", settings.crl_path));
        break;
    case OUTCOME_MISSING:
        LOG_FIELDS(LOG_WARN, LOG_TLS,
                   revocation_in_use()
                       ? "the revocation file is missing; the old lists stay in force"
                       : "the revocation file is missing; nothing is revoked until it appears",
                   LOG_TEXT("path", settings.crl_path));
        break;
    case OUTCOME_UNUSABLE:
        LOG_FIELDS(LOG_ERROR, LOG_TLS,
                   "the revocation file is unusable; the old lists stay in force",
                   LOG_TEXT("error", error->text));
        break;
    }
}

static void on_change(UNUSED void *context)
{
    struct error error;
    report(load(&error), &error);
}

bool crl_file_start(struct error *error)
{
    if (settings.crl_path[0] == '\0')
        return true;
    watch = file_watch_new(&settings.crl_path, 1, on_change, NULL, error);
    if (!watch)
        return error_prefix(error, "CRL_PATH");
    enum outcome outcome = load(error);
    if (outcome == OUTCOME_UNUSABLE)
        return error_prefix(error, "CRL_PATH");
    report(outcome, error);
    return true;
}

bool crl_file_check(struct error *error)
{
    struct error cause;
    enum outcome outcome = settings.crl_path[0] ? load(&cause) : OUTCOME_EMPTY;
    if (outcome == OUTCOME_MISSING)
        return error_set(error, "%s. Correct the path or, to revoke nothing, make an empty file",
                         cause.text);
    return outcome != OUTCOME_UNUSABLE || error_set(error, "%s", cause.text);
}
