#include "grpc/transport.h"

#include "base/file.h"
#include "grpc/lookup.h"
#include "grpc/server_check.h"
#include "io/socket_dial.h"
#include "settings/settings.h"
#include "tls/tls_context.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <sys/un.h>

enum {
    STEP_TIMEOUT_MS = 5000,       /* for the lookup, and for TCP to each address */
    HANDSHAKE_TIMEOUT_MS = 20000, /* an istiod that every proxy dials at once is slow */
};

enum attempt_step {
    STEP_CONNECTING,
    STEP_HANDSHAKING,
    STEP_REFUSED, /* the server's certificate is; `error` says why */
};

struct transport {
    const struct transport_target *target;
    struct trust *trust;
    const struct credential *credential;
    SSL_CTX *tls_context; /* NULL without TLS */
    transport_done *done;
    void *context;
    struct lookup lookup;
    struct ip ips[RESOLVER_MOST_ADDRESSES];
    size_t count;
    size_t tried;
    int fd; /* these three are of the present attempt */
    SSL *tls;
    enum attempt_step step;
    ev_io io;
    ev_timer timer;
    struct error error; /* of the last attempt */
};

/* Puts into words why a call on `tls` failed with `result`. Returns false. */
static bool describe_failure(const SSL *tls, int result, struct error *error)
{
    int cause = errno;
    int kind = SSL_get_error(tls, result);
    const char *reason = ERR_reason_error_string(ERR_get_error());
    ERR_clear_error();
    if (kind == SSL_ERROR_SSL)
        return error_set(error, "TLS failed: %s", reason ? reason : "no cause given");
    return error_set(error, "%s",
                     kind == SSL_ERROR_SYSCALL && result < 0 ? strerror(cause)
                                                             : "the server hung up");
}

static void end_attempt(struct transport *transport)
{
    ev_io_stop(worker_loop(), &transport->io);
    SSL_free(transport->tls);
    transport->tls = NULL;
    file_close(transport->fd);
    transport->fd = -1;
}

void transport_close(struct transport *transport)
{
    if (!transport)
        return;
    end_attempt(transport);
    ev_timer_stop(worker_loop(), &transport->timer);
    lookup_cancel(&transport->lookup);
    SSL_CTX_free(transport->tls_context);
    trust_release(transport->trust);
    credential_unref(transport->credential);
    free(transport);
}

static void begin_step(struct transport *transport, enum attempt_step step, int64_t timeout_ms)
{
    transport->step = step;
    worker_start_timer(&transport->timer, timeout_ms);
}

/* The owner may close the transport in here. */
static void finish(struct transport *transport)
{
    ev_io_stop(worker_loop(), &transport->io);
    ev_timer_stop(worker_loop(), &transport->timer);
    lookup_cancel(&transport->lookup);
    transport->done(transport->context, transport->fd, &transport->error);
}

/* Our own certificate is shown only to a server that has passed. */
static enum ssl_verify_result_t on_verify(SSL *tls, uint8_t *alert)
{
    struct transport *transport = SSL_get_app_data(tls);
    const struct transport_target *target = transport->target;
    *alert = SSL_AD_BAD_CERTIFICATE;
    if (target->identity
            ? server_check_identity(tls, target->identity, transport->credential, alert,
                                    &transport->error)
            : server_check_name(tls, target, transport->trust, alert, &transport->error))
        return ssl_verify_ok;
    transport->step = STEP_REFUSED;
    return ssl_verify_invalid;
}

static SSL_CTX *make_context(void)
{
    struct error ignored; /* tls_start has accepted the settings, so only memory can be lacking */
    SSL_CTX *context = SSL_CTX_new(TLS_client_method());
    if (!context || !tls_apply_policy(context, &ignored)) {
        SSL_CTX_free(context);
        return NULL;
    }
    SSL_CTX_set_custom_verify(context, SSL_VERIFY_PEER, on_verify);
    SSL_CTX_set_mode(context, SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER);
    return context;
}

static void on_io(ev_io *io, int events);

static int dial_path(const char *path)
{
    struct sockaddr_un name = {.sun_family = AF_UNIX};
    memcpy(name.sun_path, path, strlen(path));
    int fd = socket_open(&PLACE_OWN, AF_UNIX, SOCK_STREAM);
    if (fd < 0 || connect(fd, (const struct sockaddr *)&name, sizeof name) == 0)
        return fd;
    file_close(fd);
    return -1;
}

/* A gateway in front of the server may route by this name. NULL if there is none. */
static const char *server_name(const struct transport_target *target)
{
    struct ip literal;
    if (target->host[0] && !ip_parse(target->host, &literal))
        return target->host;
    const char *other = target->alternative_name;
    return other && other[0] && !ip_parse(other, &literal) ? other : NULL;
}

static bool prepare_tls(struct transport *transport)
{
    SSL *tls = transport->tls = SSL_new(transport->tls_context);
    if (!tls)
        return false;
    SSL_set_connect_state(tls);
    const char *name = server_name(transport->target);
    return SSL_set_fd(tls, transport->fd) && SSL_set_app_data(tls, transport) &&
           (!name || SSL_set_tlsext_host_name(tls, name)) &&
           (!transport->credential || credential_present(transport->credential, tls));
}

static bool begin_attempt(struct transport *transport, const struct ip *ip)
{
    const struct transport_target *target = transport->target;
    int fd = transport->fd = target->path ? dial_path(target->path)
                                          : socket_dial(&PLACE_UNCAPTURED, NULL,
                                                        &(struct address){*ip, target->port}, 0);
    if (fd < 0)
        return error_set(&transport->error, "%s", strerror(errno));
    if (target->has_tls && !prepare_tls(transport))
        return error_set(&transport->error, "out of memory");
    /* A dial that fails shows as the failure of the first write. */
    worker_start_io(&transport->io, on_io, fd, EV_WRITE);
    begin_step(transport, STEP_CONNECTING, STEP_TIMEOUT_MS);
    return true;
}

static void try_next_address(struct transport *transport)
{
    for (end_attempt(transport); transport->tried < transport->count; end_attempt(transport))
        if (begin_attempt(transport, &transport->ips[transport->tried++]))
            return;
    finish(transport);
}

static bool check_agreement(struct transport *transport)
{
    if (!tls_check_suite(transport->tls, &transport->error))
        return false;
    const uint8_t *protocol;
    unsigned length;
    SSL_get0_alpn_selected(transport->tls, &protocol, &length);
    return length > 0 || error_set(&transport->error, "the server does not offer HTTP/2");
}

static void on_io(ev_io *io, UNUSED int events)
{
    struct transport *transport = CONTAINER_OF(io, struct transport, io);
    if (!transport->tls) {
        int cause = socket_error(transport->fd);
        error_set(&transport->error, "%s", strerror(cause));
        (cause == 0 ? finish : try_next_address)(transport);
        return;
    }
    if (transport->step == STEP_CONNECTING)
        begin_step(transport, STEP_HANDSHAKING, HANDSHAKE_TIMEOUT_MS);
    ERR_clear_error();
    int result = SSL_do_handshake(transport->tls);
    int kind = SSL_get_error(transport->tls, result);
    if (kind == SSL_ERROR_WANT_READ || kind == SSL_ERROR_WANT_WRITE) {
        worker_watch(io, kind == SSL_ERROR_WANT_READ ? EV_READ : EV_WRITE);
        return;
    }
    if (result == 1 && check_agreement(transport)) {
        finish(transport);
        return;
    }
    if (result != 1 && transport->step != STEP_REFUSED)
        describe_failure(transport->tls, result, &transport->error);
    try_next_address(transport);
}

/* Also begins the dial of a path or an IP address, which needs no lookup. */
static void on_timer(UNUSED struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    struct transport *transport = CONTAINER_OF(timer, struct transport, timer);
    error_set(&transport->error, "no answer%s in %d ms", transport->count == 0 ? " from DNS" : "",
              transport->step == STEP_HANDSHAKING ? HANDSHAKE_TIMEOUT_MS : STEP_TIMEOUT_MS);
    try_next_address(transport);
}

static void on_resolved(void *context, const struct ip *ips, size_t count, const char *failure)
{
    struct transport *transport = context;
    if (count == 0)
        error_set(&transport->error, "cannot resolve the name: %s", failure);
    for (; transport->count < MIN(count, ARRAY_LENGTH(transport->ips)); transport->count++)
        transport->ips[transport->count] = ips[transport->count];
    try_next_address(transport);
}

struct transport *transport_open(const struct transport_target *target, struct trust *trust,
                                 const struct credential *credential, transport_done *done,
                                 void *context)
{
    struct transport *transport = malloc(sizeof *transport);
    if (!transport)
        return NULL;
    *transport = (struct transport){.target = target,
                                    .trust = trust ? trust_ref(trust) : NULL,
                                    .credential = credential ? credential_ref(credential) : NULL,
                                    .tls_context = target->has_tls ? make_context() : NULL,
                                    .fd = -1,
                                    .done = done,
                                    .context = context};
    transport->count = target->path || ip_parse(target->host, &transport->ips[0]) ? 1 : 0;
    ev_init(&transport->timer, on_timer);
    worker_start_timer(&transport->timer, transport->count > 0 ? 0 : STEP_TIMEOUT_MS);
    if (target->has_tls && !transport->tls_context) {
        transport_close(transport);
        return NULL;
    }
    if (transport->count == 0)
        lookup_start(&transport->lookup, target->host, on_resolved, transport);
    return transport;
}

static int outcome(const SSL *tls, int result, int wait, struct error *error)
{
    if (result > 0 || SSL_get_error(tls, result) == wait)
        return MAX(result, 0);
    describe_failure(tls, result, error);
    return -1;
}

static int plain_outcome(ssize_t result, struct error *error)
{
    if (result > 0 || (result < 0 && errno == EAGAIN))
        return (int)MAX(result, 0);
    error_set(error, "%s", result < 0 ? strerror(errno) : "the server hung up");
    return -1;
}

int transport_read(struct transport *transport, uint8_t out[TRANSPORT_READ_BYTES],
                   struct error *error)
{
    if (!transport->tls)
        return plain_outcome(recv(transport->fd, out, TRANSPORT_READ_BYTES, 0), error);
    ERR_clear_error();
    return outcome(transport->tls, SSL_read(transport->tls, out, TRANSPORT_READ_BYTES),
                   SSL_ERROR_WANT_READ, error);
}

int transport_write(struct transport *transport, const uint8_t *bytes, size_t length,
                    struct error *error)
{
    if (!transport->tls)
        return plain_outcome(send(transport->fd, bytes, length, MSG_NOSIGNAL), error);
    ERR_clear_error();
    return outcome(transport->tls, SSL_write(transport->tls, bytes, (int)length),
                   SSL_ERROR_WANT_WRITE, error);
}
