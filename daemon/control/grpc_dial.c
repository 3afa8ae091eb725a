#include "control/grpc_dial.h"

#include "base/clock.h"
#include "base/settings.h"
#include "dns/resolver.h"
#include "tls/certificate.h"
#include "tls/path.h"
#include "tls/tls_context.h"

#include <errno.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>
#include <stdlib.h>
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

struct grpc_dial {
    const struct grpc_target *target;
    struct trust *trust;
    SSL_CTX *tls_context;
    grpc_dial_done *done;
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

bool grpc_tls_failure(const SSL *tls, int result, struct error *error)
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

static void end_attempt(struct grpc_dial *dial)
{
    ev_io_stop(worker_loop(), &dial->io);
    SSL_free(dial->tls);
    dial->tls = NULL;
}

void grpc_dial_cancel(struct grpc_dial *dial)
{
    if (!dial)
        return;
    end_attempt(dial);
    ev_timer_stop(worker_loop(), &dial->timer);
    if (dial->lookup)
        resolver_cancel(dial->lookup);
    SSL_CTX_free(dial->tls_context);
    trust_release(dial->trust);
    free(dial);
}

static void finish(struct grpc_dial *dial)
{
    SSL *tls = dial->tls;
    dial->tls = NULL;
    dial->done(dial->context, tls, &dial->error);
    grpc_dial_cancel(dial);
}

static void watch(struct grpc_dial *dial, int events)
{
    ev_io_stop(worker_loop(), &dial->io);
    ev_io_set(&dial->io, SSL_get_fd(dial->tls), events);
    ev_io_start(worker_loop(), &dial->io);
}

static void begin_step(struct grpc_dial *dial, enum attempt_step step, int64_t timeout_ms)
{
    dial->step = step;
    dial->timer.repeat = clock_seconds(timeout_ms);
    ev_timer_again(worker_loop(), &dial->timer);
}

static enum ssl_verify_result_t on_verify(SSL *tls, uint8_t *alert)
{
    struct grpc_dial *dial = SSL_get_app_data(tls);
    const STACK_OF(X509) *presented = SSL_get_peer_cert_chain(tls);
    struct path_query query = {.leaf = sk_X509_value(presented, 0),
                               .intermediates = presented,
                               .anchors = dial->trust->anchors,
                               .purpose = PATH_FOR_SERVER,
                               .wall_ms = clock_wall_ms()};
    struct path_fault fault;
    STACK_OF(X509) *path = path_find(&query, &fault);
    if (path) {
        sk_X509_pop_free(path, X509_free);
        return ssl_verify_ok;
    }
    dial->step = STEP_REFUSED;
    if (fault.culprit)
        error_set(&dial->error, "the server's certificate is refused: its CA \"%s\" %s",
                  name_phrase(X509_get_subject_name(fault.culprit)).text, fault.predicate.text);
    else
        error_set(&dial->error, "the server's certificate is refused: it %s", fault.predicate.text);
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

static bool begin_attempt(struct grpc_dial *dial, const struct ip *ip)
{
    int fd = socket_dial(&PLACE_UNCAPTURED, NULL, &(struct address){*ip, dial->target->port}, 0);
    if (fd < 0)
        return error_set(&dial->error, "%s", strerror(errno));
    BIO *socket = BIO_new_socket(fd, BIO_CLOSE);
    if (!socket)
        close(fd);
    else if (!(dial->tls = SSL_new(dial->tls_context)))
        BIO_free(socket);
    if (!dial->tls)
        return error_set(&dial->error, "out of memory");
    SSL_set_bio(dial->tls, socket, socket);
    SSL_set_connect_state(dial->tls);
    struct ip literal;
    if (!SSL_set_app_data(dial->tls, dial) ||
        (!ip_parse(dial->target->host, &literal) &&
         !SSL_set_tlsext_host_name(dial->tls, dial->target->host)))
        return error_set(&dial->error, "out of memory");
    /* A dial that fails shows as the failure of the first write. */
    watch(dial, EV_WRITE);
    begin_step(dial, STEP_CONNECTING, STEP_TIMEOUT_MS);
    return true;
}

static void try_next_address(struct grpc_dial *dial)
{
    for (end_attempt(dial); dial->tried < dial->count; end_attempt(dial))
        if (begin_attempt(dial, &dial->ips[dial->tried++]))
            return;
    finish(dial);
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
static bool check_server(struct grpc_dial *dial)
{
    const struct grpc_target *target = dial->target;
    X509 *certificate = SSL_get_peer_certificate(dial->tls);
    bool named = certificate && (certificate_names(certificate, target->host) ||
                                 certificate_names(certificate, target->alternative_name));
    X509_free(certificate);
    if (!named)
        return error_set(&dial->error, "the server's certificate does not name %s%s%s",
                         target->host, target->alternative_name[0] ? " or " : "",
                         target->alternative_name);
    const uint8_t *protocol;
    unsigned length;
    SSL_get0_alpn_selected(dial->tls, &protocol, &length);
    return length > 0 || error_set(&dial->error, "the server does not offer HTTP/2");
}

static void on_io(struct ev_loop *loop, ev_io *io, int events)
{
    if (worker_rewatch(io, events))
        return;
    struct grpc_dial *dial = CONTAINER_OF(io, struct grpc_dial, io);
    if (dial->step == STEP_CONNECTING)
        begin_step(dial, STEP_HANDSHAKING, HANDSHAKE_TIMEOUT_MS);
    ERR_clear_error();
    int result = SSL_do_handshake(dial->tls);
    int kind = SSL_get_error(dial->tls, result);
    if (kind == SSL_ERROR_WANT_READ || kind == SSL_ERROR_WANT_WRITE) {
        watch(dial, kind == SSL_ERROR_WANT_READ ? EV_READ : EV_WRITE);
        return;
    }
    if (result == 1 && check_server(dial)) {
        ev_io_stop(loop, io);
        finish(dial);
        return;
    }
    if (result != 1 && dial->step != STEP_REFUSED)
        grpc_tls_failure(dial->tls, result, &dial->error);
    try_next_address(dial);
}

/* Also begins the dial of an IP address, which needs no lookup. */
static void on_timer(UNUSED struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    struct grpc_dial *dial = CONTAINER_OF(timer, struct grpc_dial, timer);
    error_set(&dial->error, "no answer%s in %d ms", dial->lookup ? " from DNS" : "",
              dial->step == STEP_HANDSHAKING ? HANDSHAKE_TIMEOUT_MS : STEP_TIMEOUT_MS);
    try_next_address(dial);
}

static void on_resolved(void *context, const struct ip *ips, size_t count, const char *failure)
{
    struct grpc_dial *dial = context;
    dial->lookup = NULL;
    if (count == 0)
        error_set(&dial->error, "cannot resolve the name: %s", failure);
    for (; dial->count < MIN(count, ARRAY_LENGTH(dial->ips)); dial->count++)
        dial->ips[dial->count] = ips[dial->count];
    try_next_address(dial);
}

struct grpc_dial *grpc_dial_start(const struct grpc_target *target, struct trust *trust,
                                  grpc_dial_done *done, void *context)
{
    struct grpc_dial *dial = malloc(sizeof *dial);
    if (!dial)
        return NULL;
    *dial = (struct grpc_dial){.target = target,
                               .trust = trust_ref(trust),
                               .tls_context = make_context(),
                               .done = done,
                               .context = context};
    dial->count = ip_parse(target->host, &dial->ips[0]) ? 1 : 0;
    double step_s = clock_seconds(STEP_TIMEOUT_MS);
    ev_init(&dial->io, on_io);
    ev_timer_init(&dial->timer, on_timer, dial->count > 0 ? 0 : step_s, step_s);
    ev_timer_start(worker_loop(), &dial->timer);
    if (!dial->tls_context ||
        (dial->count == 0 && !(dial->lookup = resolver_lookup(target->host, on_resolved, dial)))) {
        grpc_dial_cancel(dial);
        return NULL;
    }
    return dial;
}
