#include "source/istiod.h"

#include "base/clock.h"
#include "base/file.h"
#include "identity/cert_store.h"
#include "settings/settings.h"
#include "source/file/config_source.h"

#include <ctype.h>
#include <unistd.h>

enum {
    TOKEN_MOST_BYTES = 32 * KIB
};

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

static bool read_authorization(struct buffer *out, struct error *error)
{
    /* Once a file, always a file: the name of one that has vanished is no token. */
    static bool is_file;
    const char *source = settings.auth_token;
    /* A machine may delete its token once it has a certificate. */
    if (config_source_file() && access(source, F_OK) != 0 && errno == ENOENT)
        return true;
    is_file = is_file || config_source_file() || access(source, F_OK) == 0;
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

/* istiod ends the handshake of a client whose certificate it does not trust, token or not. So we
 * show one only if istiod issued it, or if there is nothing else to be known by. */
static const struct credential *own_credential(void)
{
    const struct config_file *file = config_source_file();
    for (size_t i = 0; file && i < file->workload_count; i++) {
        const struct local_workload *workload = &file->workloads[i];
        bool is_istiods = !workload->certificate_path && settings.issuer == ISSUER_ISTIOD;
        const struct credential *credential;
        if ((is_istiods || !settings.auth_token[0]) &&
            cert_store_get(workload->certificate_key, clock_wall_ms(), &credential,
                           &(struct error){0}) == CERT_AVAILABLE)
            return credential;
    }
    return NULL;
}

static struct grpc_channel *open_channel(struct grpc_options options, struct error *error)
{
    options.own_credential = own_credential;
    options.read_authorization = read_authorization;
    options.cluster_id = settings.cluster_id;
    return grpc_channel_new(&options, error);
}

struct grpc_channel *istiod_channel_for_xds(struct error *error)
{
    return open_channel((struct grpc_options){"XDS_ADDRESS", settings.xds_address,
                                              settings.alt_xds_hostname, settings.xds_root_ca,
                                              .extra_headers = settings.xds_headers,
                                              .log_target = LOG_XDS},
                        error);
}

struct grpc_channel *istiod_channel_for_ca(struct error *error)
{
    return open_channel((struct grpc_options){"CA_ADDRESS", settings.ca_address,
                                              settings.alt_ca_hostname, settings.ca_root_ca,
                                              .extra_headers = settings.ca_headers,
                                              .log_target = LOG_IDENTITY},
                        error);
}
