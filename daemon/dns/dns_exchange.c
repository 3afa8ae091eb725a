#include "dns/dns_exchange.h"

#include "dns/dns_stream.h"
#include "io/socket_dial.h"
#include "io/stock.h"

#include <openssl/rand.h>

bool dns_exchange_is_running(const struct dns_exchange *exchange)
{
    return exchange->query.length > 0;
}

void dns_exchange_end(struct dns_exchange *exchange)
{
    if (!dns_exchange_is_running(exchange))
        return;
    ev_io_stop(worker_loop(), &exchange->socket);
    share_close(exchange->socket.fd);
    buffer_free(&exchange->query);
    queue_clear(&exchange->output);
    buffer_free(&exchange->input);
}

static bool matches(const struct dns_exchange *exchange, const uint8_t *reply, size_t length)
{
    return dns_reply_matches(exchange->question, (uint16_t)ns_get16(exchange->query.data), reply,
                             length);
}

static void read_datagram(struct dns_exchange *exchange)
{
    uint8_t reply[NS_MAXMSG];
    ssize_t length = recv(exchange->socket.fd, reply, sizeof reply, 0);
    if (length < 0 && errno != EAGAIN)
        exchange->on_failed(exchange, strerror(errno));
    else if (length > 0 && matches(exchange, reply, (size_t)length))
        exchange->on_reply(exchange, reply, (size_t)length);
}

static void serve_stream(struct dns_exchange *exchange)
{
    if (exchange->output.length > 0) {
        if (socket_send_queue(exchange->socket.fd, &exchange->output) < 0)
            exchange->on_failed(exchange, strerror(errno));
        else if (exchange->output.length == 0)
            worker_watch(&exchange->socket, EV_READ);
        return;
    }
    struct buffer *input = &exchange->input;
    enum dns_stream_result result = dns_stream_read(exchange->socket.fd, input);
    if (result == DNS_STREAM_MESSAGE && matches(exchange, input->data, input->length))
        exchange->on_reply(exchange, input->data, input->length);
    else if (result != DNS_STREAM_WAIT)
        exchange->on_failed(exchange, "no reply to the question came over TCP");
}

static void on_socket(ev_io *watcher, UNUSED int events)
{
    struct dns_exchange *exchange = CONTAINER_OF(watcher, struct dns_exchange, socket);
    (exchange->question->over_tcp ? serve_stream : read_datagram)(exchange);
}

static bool send_datagram(const struct dns_exchange *exchange)
{
    return socket_send(exchange->socket.fd, exchange->query.data, exchange->query.length) >= 0;
}

void dns_exchange_resend(const struct dns_exchange *exchange)
{
    /* An update that came twice might be carried out twice. Its client decides. */
    if (dns_exchange_is_running(exchange) && !exchange->question->over_tcp &&
        !exchange->question->is_foreign)
        send_datagram(exchange);
}

static bool begin_datagrams(struct dns_exchange *exchange, const struct place *place,
                            const struct ip *source)
{
    union socket_address name;
    socklen_t length = address_to_socket(&exchange->server, &name);
    int fd = stock_take(place, socket_kind_for(SOCKET_UDP, name.any.sa_family == AF_INET));
    worker_start_io(&exchange->socket, on_socket, fd, EV_READ);
    if (fd >= 0 && source)
        socket_prefer_source(fd, source);
    return fd >= 0 && connect(fd, &name.any, length) == 0 && send_datagram(exchange);
}

static bool begin_stream(struct dns_exchange *exchange, const struct place *place,
                         const struct ip *source)
{
    int fd = socket_dial_like(place, source, NULL, &exchange->server, 0);
    worker_start_io(&exchange->socket, on_socket, fd, EV_WRITE);
    return fd >= 0 &&
           dns_stream_queue(&exchange->output, exchange->query.data, exchange->query.length);
}

bool dns_exchange_start(struct dns_exchange *exchange, const struct place *place,
                        const struct ip *source)
{
    const struct dns_question *question = exchange->question;
    if (!buffer_append(&exchange->query, question->query, question->query_length))
        return false;
    /* A fresh id, since the client's may be easy to guess. A signature may cover it. */
    if (!question->is_foreign)
        RAND_bytes(exchange->query.data, NS_INT16SZ);
    if ((question->over_tcp ? begin_stream : begin_datagrams)(exchange, place, source))
        return true;
    int cause = errno;
    dns_exchange_end(exchange);
    errno = cause;
    return false;
}
