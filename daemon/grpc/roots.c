#include "grpc/roots.h"

#include "base/file.h"
#include "identity/pem.h"

static struct trust *read_trust(const struct pem_text *text, struct error *error)
{
    STACK_OF(X509) *certificates = NULL;
    error_set(error, "out of memory");
    struct trust *trust =
        pem_read_certificates(text, &certificates, error) ? trust_acquire(certificates) : NULL;
    sk_X509_pop_free(certificates, X509_free);
    return trust;
}

const char *grpc_roots_path(const struct grpc_roots *roots)
{
    const char *source = roots->source;
    if (strcmp(source, "SYSTEM") != 0)
        return strstr(source, "-----BEGIN") ? NULL : source;
    const char *chosen = getenv("SSL_CERT_FILE");
    return chosen ? chosen : "/etc/ssl/certs/ca-certificates.crt";
}

bool grpc_roots_refresh(struct grpc_roots *roots, bool *changed, struct error *error)
{
    const char *path = grpc_roots_path(roots);
    struct buffer text = {0};
    bool usable =
        path ? file_read(path, PEM_MOST_BYTES, &text, error)
             : buffer_append_text(&text, roots->source) || error_set(error, "out of memory");
    bool same = roots->trust && text.length == roots->text.length &&
                memcmp(text.data, roots->text.data, text.length) == 0;
    struct trust *trust = NULL;
    if (usable && !same) {
        trust = read_trust(
            &(struct pem_text){path ? path : "the roots' text", text.data, text.length}, error);
        usable = trust != NULL;
    }
    *changed = trust != NULL;
    if (!trust) {
        buffer_free(&text);
        return usable;
    }
    trust_release(roots->trust);
    buffer_free(&roots->text);
    roots->trust = trust;
    roots->text = text;
    return true;
}
