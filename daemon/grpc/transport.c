#include "grpc/transport.h"

#include "base/clock.h"
#include "dns/resolver.h"
#include "identity/certificate.h"
#include "identity/path.h"
#include "io/socket_dial.h"
#include "settings/settings.h"
#include "tls/tls_context.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>
#include <unistd.h>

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
    SSL_CTX *tls_context;
    transport_done *done;
    void *context;
    struct resolver_lookup *lookup;
    struct ip ips[RESOLVER_MOST_ADDRESSES];
    size_t count;
    size_t tried;
    SSL *tls; /* of the present attempt */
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
}

void transport_close(struct transport *transport)
{
    if (!transport)
        return;
    end_attempt(transport);
    ev_timer_stop(worker_loop(), &transport->timer);
    if (transport->lookup)
        resolver_cancel(transport->lookup);
    SSL_CTX_free(transport->tls_context);
    trust_release(transport->trust);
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
    if (transport->lookup)
        resolver_cancel(transport->lookup);
    transport->lookup = NULL;
    transport->done(transport->context, transport->tls ? transport->io.fd : -1, &transport->error);
}

static enum ssl_verify_result_t on_verify(SSL *tls, uint8_t *alert)
{
    struct transport *transport = SSL_get_app_data(tls);
    const STACK_OF(X509) *presented = SSL_get_peer_cert_chain(tls);
    struct path_query query = {.leaf = sk_X509_value(presented, 0),
                               .intermediates = presented,
                               .anchors = transport->trust->anchors,
                               .purpose = PATH_FOR_SERVER,
                               .wall_ms = clock_wall_ms()};
    struct path_fault fault;
    STACK_OF(X509) *path = path_find(&query, &fault);
    if (path) {
        sk_X509_pop_free(path, X509_free);
        return ssl_verify_ok;
    }
    transport->step = STEP_REFUSED;
    if (fault.culprit)
        error_set(&transport->error, "the server's certificate is refused: its CA \"%s\" %s",
                  name_phrase(X509_get_subject_name(fault.culprit)).text, fault.predicate.text);
    else
        error_set(&transport->error, "the server's certificate is refused: it %s",
                  fault.predicate.text);
    *alert = fault.alert;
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

static bool begin_attempt(struct transport *transport, const struct ip *ip)
{
    int fd =
        socket_dial(&PLACE_UNCAPTURED, NULL, &(struct address){*ip, transport->target->port}, 0);
    if (fd < 0)
        return error_set(&transport->error, "%s", strerror(errno));
    BIO *socket = BIO_new_socket(fd, BIO_CLOSE);
    if (!socket)
        close(fd);
    else if (!(transport->tls = SSL_new(transport->tls_context)))
        BIO_free(socket);
    if (!transport->tls)
        return error_set(&transport->error, "out of memory");
    SSL_set_bio(transport->tls, socket, socket);
    SSL_set_connect_state(transport->tls);
    struct ip literal;
    if (!SSL_set_app_data(transport->tls, transport) ||
        (!ip_parse(transport->target->host, &literal) &&
         !SSL_set_tlsext_host_name(transport->tls, transport->target->host)))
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

static bool certificate_names(X509 *certificate, const char *name)
{
    struct ip literal;
    if (ip_parse(name, &literal))
        return X509_check_ip_asc(certificate, name, 0) == 1;
    return name[0] != '\0' && X509_check_host(certificate, name, strlen(name),
                                              X509_CHECK_FLAG_NEVER_CHECK_SUBJECT, NULL) == 1;
}

/* Checking the name after the handshake gives nothing away: we have no certificate to show. */
static bool check_server(struct transport *transport)
{
    const struct transport_target *target = transport->target;
    X509 *certificate = SSL_get_peer_certificate(transport->tls);
    bool named = certificate && (certificate_names(certificate, target->host) ||
                                 certificate_names(certificate, target->alternative_name));
    X509_free(certificate);
    if (!named)
        return error_set(&transport->error, "the server's certificate does not name %s%s%s",
                         target->host, target->alternative_name[0] ? " or " : "",
                         target->alternative_name);
    const uint8_t *protocol;
    unsigned length;
    SSL_get0_alpn_selected(transport->tls, &protocol, &length);
    return length > 0 || error_set(&transport->error, "the server does not offer HTTP/2");
}

static void on_io(ev_io *io, UNUSED int events)
{
    struct transport *transport = CONTAINER_OF(io, struct transport, io);
    if (transport->step == STEP_CONNECTING)
        begin_step(transport, STEP_HANDSHAKING, HANDSHAKE_TIMEOUT_MS);
    ERR_clear_error();
    int result = SSL_do_handshake(transport->tls);
    int kind = SSL_get_error(transport->tls, result);
    if (kind == SSL_ERROR_WANT_READ || kind == SSL_ERROR_WANT_WRITE) {
        worker_watch(io, kind == SSL_ERROR_WANT_READ ? EV_READ : EV_WRITE);
        return;
    }
    if (result == 1 && check_server(transport)) {
        finish(transport);
        return;
    }
    if (result != 1 && transport->step != STEP_REFUSED)
        describe_failure(transport->tls, result, &transport->error);
    try_next_address(transport);
}

/* Also begins the dial of an IP address, which needs no lookup. */
static void on_timer(UNUSED struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    struct transport *transport = CONTAINER_OF(timer, struct transport, timer);
    error_set(&transport->error, "no answer%s in %d ms", transport->lookup ? " from DNS" : "",
              transport->step == STEP_HANDSHAKING ? HANDSHAKE_TIMEOUT_MS : STEP_TIMEOUT_MS);
    try_next_address(transport);
}

static void on_resolved(void *context, const struct ip *ips, size_t count, const char *failure)
{
    struct transport *transport = context;
    transport->lookup = NULL;
    if (count == 0)
        error_set(&transport->error, "cannot resolve the name: %s", failure);
    for (; transport->count < MIN(count, ARRAY_LENGTH(transport->ips)); transport->count++)
        transport->ips[transport->count] = ips[transport->count];
    try_next_address(transport);
}

struct transport *transport_open(const struct transport_target *target, struct trust *trust,
                                 transport_done *done, void *context)
{
    struct transport *transport = malloc(sizeof *transport);
    if (!transport)
        return NULL;
    *transport = (struct transport){.target = target,
                                    .trust = trust_ref(trust),
                                    .tls_context = make_context(),
                                    .done = done,
                                    .context = context};
    transport->count = ip_parse(target->host, &transport->ips[0]) ? 1 : 0;
    ev_init(&transport->timer, on_timer);
    worker_start_timer(&transport->timer, transport->count > 0 ? 0 : STEP_TIMEOUT_MS);
    if (!transport->tls_context ||
        (transport->count == 0 &&
         !(transport->lookup = resolver_lookup(target->host, on_resolved, transport)))) {
        transport_close(transport);
        return NULL;
    }
    return transport;
}

static int outcome(const SSL *tls, int result, int wait, struct error *error)
{
    if (result > 0 || SSL_get_error(tls, result) == wait)
        return MAX(result, 0);
    describe_failure(tls, result, error);
    return -1;
}

int transport_read(struct transport *transport, uint8_t out[TRANSPORT_READ_BYTES],
                   struct error *error)
{
    ERR_clear_error();
    return outcome(transport->tls, SSL_read(transport->tls, out, TRANSPORT_READ_BYTES),
                   SSL_ERROR_WANT_READ, error);
}

int transport_write(struct transport *transport, const uint8_t *bytes, size_t length,
                    struct error *error)
{
    ERR_clear_error();
    return outcome(transport->tls, SSL_write(transport->tls, bytes, (int)length),
                   SSL_ERROR_WANT_WRITE, error);
}
