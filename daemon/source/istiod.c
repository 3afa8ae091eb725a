#include "source/istiod.h"

#include "base/file.h"
#include "settings/settings.h"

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

struct grpc_channel *istiod_channel_for_xds(struct error *error)
{
    struct grpc_options options = {
        "XDS_ADDRESS",        settings.xds_address, settings.alt_xds_hostname, settings.xds_root_ca,
        settings.xds_headers, read_authorization,   settings.cluster_id,       LOG_XDS};
    return grpc_channel_new(&options, error);
}

struct grpc_channel *istiod_channel_for_ca(struct error *error)
{
    struct grpc_options options = {
        "CA_ADDRESS",        settings.ca_address, settings.alt_ca_hostname, settings.ca_root_ca,
        settings.ca_headers, read_authorization,  settings.cluster_id,      LOG_IDENTITY};
    return grpc_channel_new(&options, error);
}
