#include "grpc/internal.h"

#include <inttypes.h>
#include <sys/un.h>

enum {
    OWN_HEADERS = 10
};

static const char *past(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0 ? text + strlen(prefix) : text;
}

const char *grpc_address_path(const char *address)
{
    const char *path = past(past(address, "unix://"), "unix:");
    return path != address || *path == '/' ? path : NULL;
}

static bool parse_address(const char *setting, const char *address, struct transport_target *out,
                          struct error *error)
{
    out->path = grpc_address_path(address);
    if (out->path && strlen(out->path) >= sizeof((struct sockaddr_un){0}).sun_path)
        return error_set(error, "%s: the path is too long for a socket", setting);
    bool good = out->path ? *out->path == '/'
                          : address_split(past(address, "tcp://"), out->host, sizeof out->host,
                                          &out->port) &&
                                !strchr(out->host, '/');
    return good || error_set(error, "%s: expected unix:///PATH or tcp://HOST:PORT, not \"%.200s\"",
                             setting, address);
}

bool grpc_address_is_valid(const char *setting, const char *address, struct error *error)
{
    return parse_address(setting, address, &(struct transport_target){0}, error);
}

struct grpc_channel *grpc_channel_new(const struct grpc_options *options, struct error *error)
{
    struct transport_target target = {.alternative_name = options->alternative_name,
                                      .identity = options->server_identity};
    if (!parse_address(options->setting, options->address, &target, error))
        return NULL;
    const char *roots = target.path ? NULL : options->roots;
    target.has_tls = roots || target.identity;
    struct grpc_channel *channel = malloc(sizeof *channel);
    if (channel)
        *channel = (struct grpc_channel){*options, target, .roots.source = roots};
    else
        error_set(error, "out of memory");
    return channel;
}

/* A server judges each call by the certificate of the handshake, however long ago that was. */
static bool take_new_credential(struct grpc_channel *channel)
{
    const struct credential *old = channel->credential;
    channel->credential =
        channel->options.own_credential ? channel->options.own_credential() : NULL;
    bool changed = channel->credential != old;
    credential_unref(old);
    return changed;
}

/* Sees to it that channel->current can take a call. */
static bool connect_channel(struct grpc_channel *channel, struct error *error)
{
    bool changed = false;
    if (channel->roots.source && !grpc_roots_refresh(&channel->roots, &changed, error)) {
        if (!channel->roots.trust)
            return false;
        LOG(LOG_WARN, channel->options.log_target, "keeping the old roots: %s", error->text);
    }
    changed |= take_new_credential(channel);
    if (changed && channel->current)
        connection_retire(channel->current);
    if (channel->target.identity && !channel->credential)
        return error_set(error, "we have no certificate to show to %s", channel->options.address);
    return channel->current || (channel->current = connection_open(channel)) ||
           error_set(error, "out of memory");
}

static nghttp2_nv header(const char *name, const char *value)
{
    return (nghttp2_nv){(uint8_t *)name, (uint8_t *)value, strlen(name), strlen(value),
                        NGHTTP2_NV_FLAG_NONE};
}

/* The new stream's id, or a negative number. */
static int32_t submit_request(struct grpc_channel *channel, const char *method,
                              const char *authorization, int64_t timeout_ms)
{
    nghttp2_nv *headers =
        calloc(OWN_HEADERS + json_object_size(channel->options.extra_headers), sizeof *headers);
    if (!headers)
        return NGHTTP2_ERR_NOMEM;
    size_t count = 0;
    headers[count++] = header(":method", "POST");
    headers[count++] = header(":scheme", channel->target.has_tls ? "https" : "http");
    headers[count++] =
        header(":authority",
               channel->target.path ? "localhost" : past(channel->options.address, "tcp://"));
    headers[count++] = header(":path", method);
    headers[count++] = header("te", "trailers");
    headers[count++] = header("content-type", "application/grpc");
    headers[count++] = header("user-agent", "hboned/" HBONED_VERSION);
    char timeout[24];
    if (timeout_ms > 0) {
        (void)snprintf(timeout, sizeof timeout, "%" PRId64 "m", timeout_ms);
        headers[count++] = header("grpc-timeout", timeout);
    }
    if (authorization) {
        headers[count++] = header("authorization", authorization);
        headers[count++] = header("clusterid", channel->options.cluster_id);
    }
    const char *name;
    json_t *value;
    json_object_foreach (channel->options.extra_headers, name, value)
        headers[count++] = header(name, json_string_value(value));
    int32_t stream_id = nghttp2_submit_request(channel->current->session, NULL, headers, count,
                                               &calls_data_provider, NULL);
    free(headers);
    return stream_id;
}

bool channel_attach(struct grpc_channel *channel, struct grpc_call *call, const char *method,
                    int64_t timeout_ms)
{
    struct error *error = &call->status.error;
    struct buffer authorization = {0};
    bool ready = (!channel->options.read_authorization ||
                  channel->options.read_authorization(&authorization, error)) &&
                 connect_channel(channel, error);
    if (ready)
        call->stream_id =
            submit_request(channel, method, (const char *)authorization.data, timeout_ms);
    buffer_wipe(&authorization);
    if (!ready)
        return false;
    if (call->stream_id < 0) {
        connection_retire(channel->current);
        return error_set(error, "%s", nghttp2_strerror(call->stream_id));
    }
    error_set(error, "no cause given");
    connection_add_call(channel->current, call);
    return true;
}
