#include "control/grpc_trust.h"

#include "base/file.h"
#include "base/settings.h"
#include "tls/pem.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    TOKEN_MOST_BYTES = 32 * KIB
};

static struct trust *read_trust(const struct pem_text *text, struct error *error)
{
    STACK_OF(X509) *certificates = sk_X509_new_null();
    error_set(error, "out of memory");
    struct trust *trust = certificates && pem_read_certificates(text, certificates, error)
                              ? trust_acquire(certificates)
                              : NULL;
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

/* Editors and `echo` put a byte-order mark and line ends around a token. */
static bool append_token(struct buffer *out, const char *token, size_t length, struct error *error)
{
    static const char mark[] = "\xef\xbb\xbf";
    size_t start = length >= strlen(mark) && memcmp(token, mark, strlen(mark)) == 0 ? 3 : 0;
    while (start < length && isspace((unsigned char)token[start]))
        start++;
    while (start < length && isspace((unsigned char)token[length - 1]))
        length--;
    if (start == length)
        return error_set(error, "the token is empty");
    for (size_t i = start; i < length; i++)
        if (!isprint((unsigned char)token[i]))
            return error_set(error, "the token must be one line of ASCII text");
    return buffer_printf(out, "Bearer %.*s", (int)(length - start), token + start) ||
           error_set(error, "out of memory");
}

bool grpc_read_authorization(struct buffer *out, struct error *error)
{
    /* Once a file, always a file: the name of one that has vanished is no token. */
    static bool is_file;
    const char *source = settings.auth_token;
    is_file = is_file || access(source, F_OK) == 0;
    if (!is_file)
        return source[0] == '\0' || strcmp(source, settings_defaults.auth_token) == 0 ||
               append_token(out, source, strlen(source), error) ||
               error_prefix(error, "AUTH_TOKEN");
    struct buffer text = {0};
    bool read = file_read(source, TOKEN_MOST_BYTES, &text, error) &&
                (append_token(out, (const char *)text.data, text.length, error) ||
                 error_prefix(error, "%s", source));
    buffer_wipe(&text);
    return read;
}
