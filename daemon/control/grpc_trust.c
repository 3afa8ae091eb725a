#include "control/grpc_trust.h"

#include "base/file.h"
#include "base/settings.h"
#include "tls/pem.h"
#include "tls/tls_context.h"

#include <ctype.h>
#include <openssl/ssl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    TOKEN_MOST_BYTES = 32 * KIB
};

static SSL_CTX *make_context(const struct pem_text *text, struct error *error)
{
    STACK_OF(X509) *certificates = sk_X509_new_null();
    SSL_CTX *context = SSL_CTX_new(TLS_client_method());
    error_set(error, "out of memory");
    bool made = certificates && context && tls_apply_policy(context, error) &&
                pem_read_certificates(text, certificates, error);
    for (size_t i = 0; made && i < sk_X509_num(certificates); i++)
        made = X509_STORE_add_cert(SSL_CTX_get_cert_store(context), sk_X509_value(certificates, i));
    sk_X509_pop_free(certificates, X509_free);
    if (!made) {
        SSL_CTX_free(context);
        return NULL;
    }
    X509_VERIFY_PARAM_set_flags(SSL_CTX_get0_param(context), X509_V_FLAG_PARTIAL_CHAIN);
    SSL_CTX_set_verify(context, SSL_VERIFY_PEER, NULL);
    SSL_CTX_set_mode(context, SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER);
    return context;
}

/* NULL if `source` is the text itself. */
static const char *roots_path(const char *source)
{
    if (strcmp(source, "SYSTEM") != 0)
        return strstr(source, "-----BEGIN") ? NULL : source;
    const char *chosen = getenv("SSL_CERT_FILE");
    return chosen ? chosen : "/etc/ssl/certs/ca-certificates.crt";
}

bool grpc_roots_refresh(struct grpc_roots *roots, bool *changed, struct error *error)
{
    const char *path = roots_path(roots->source);
    struct buffer text = {0};
    bool usable =
        path ? file_read(path, PEM_MOST_BYTES, &text, error)
             : buffer_append_text(&text, roots->source) || error_set(error, "out of memory");
    bool same = roots->context && text.length == roots->text.length &&
                memcmp(text.data, roots->text.data, text.length) == 0;
    SSL_CTX *context = NULL;
    if (usable && !same) {
        context = make_context(
            &(struct pem_text){path ? path : "the roots' text", text.data, text.length}, error);
        usable = context != NULL;
    }
    *changed = context != NULL;
    if (!context) {
        buffer_free(&text);
        return usable;
    }
    SSL_CTX_free(roots->context);
    buffer_free(&roots->text);
    roots->context = context;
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
