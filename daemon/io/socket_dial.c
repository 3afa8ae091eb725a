#include "io/socket_dial.h"

#include "base/clock.h"
#include "io/stock.h"

#include <stdatomic.h>

enum {
    FIRST_EPHEMERAL_PORT = 32768,
    FIRST_NAMED_PORT = 61000, /* above the usual ephemeral range, which the pod itself needs */
    NAMED_PORT_TRIES = 3,
    CALM_DIALS_PER_SECOND = 100,
};

static bool bind_foreign_source(int fd, const struct address *source)
{
    union socket_address name;
    socklen_t length = address_to_socket(source, &name);
    /* Leaving the port to connect() lets one client address use a port for several targets. */
    return (source->port ? socket_set_option(fd, SOL_SOCKET, SO_REUSEADDR, 1)
                         : socket_set_option(fd, SOL_IP, IP_BIND_ADDRESS_NO_PORT, 1)) &&
           bind(fd, &name.any, length) == 0;
}

/* The choice of a port is left to connect(), as for a socket that is not bound. */
void socket_prefer_source(int fd, const struct ip *source)
{
    union socket_address name;
    socklen_t length = address_to_socket(&(struct address){.ip = *source}, &name);
    if (!ip_is_loopback(source) && socket_set_option(fd, SOL_IP, IP_BIND_ADDRESS_NO_PORT, 1))
        (void)!bind(fd, &name.any, length);
}

static int open_for(const struct place *place, enum socket_kind kind, const struct address *target,
                    unsigned flags)
{
    int fd = stock_take(place, socket_kind_for(kind, ip_is_v4(&target->ip)));
    if (fd < 0 || socket_set_stream_options(fd, flags))
        return fd;
    share_close(fd);
    return -1;
}

/* Closes the socket if it is not `fit`, or cannot connect. */
static int connect_if(bool fit, int fd, const struct address *target)
{
    union socket_address name;
    socklen_t length = address_to_socket(target, &name);
    if (fit && (connect(fd, &name.any, length) == 0 || errno == EINPROGRESS))
        return fd;
    share_close(fd);
    return -1;
}

static int dial_from(const struct place *place, const struct address *source,
                     const struct address *target, unsigned flags)
{
    int fd = open_for(place, source ? SOCKET_FOREIGN : SOCKET_TCP, target, flags);
    return connect_if(fd >= 0 && (!source || bind_foreign_source(fd, source)), fd, target);
}

int socket_dial_like(const struct place *place, const struct ip *source,
                     const struct socket_traits *traits, const struct address *target,
                     unsigned flags)
{
    int fd = open_for(place, SOCKET_TCP, target, flags);
    if (fd >= 0 && source)
        socket_prefer_source(fd, source);
    if (fd >= 0 && traits)
        socket_traits_apply(traits, place, fd, ip_is_v4(&target->ip));
    return connect_if(fd >= 0, fd, target);
}

/* When a client closes first, our socket to the application spends a minute in TIME_WAIT, and
 * connect() would run out of ports at 470 flows a second. It does take over such a socket's port if
 * we name the port. Ours are the odd ones from `first` up, since Linux gives connect() the even
 * ones of its range first. */
static int dial_from_named_port(const struct place *place, const struct ip *source, unsigned first,
                                const struct address *target, unsigned flags)
{
    static atomic_uint turn;
    int fd = -1;
    for (int i = 0; i < NAMED_PORT_TRIES && fd < 0; i++) {
        uint16_t port = (uint16_t)(first + (2 * turn++ + 1) % (UINT16_MAX + 1 - first));
        fd = dial_from(place, &(struct address){*source, port}, target, flags);
    }
    return fd;
}

/* The kernel's search for a port turns slow long before it fails. */
static bool is_churning(void)
{
    static _Thread_local int64_t second;
    static _Thread_local unsigned dials;
    int64_t now = clock_monotonic_ms() / 1000;
    dials = now == second ? dials + 1 : 1;
    second = now;
    return dials > CALM_DIALS_PER_SECOND;
}

int socket_dial(const struct place *place, const struct ip *source, const struct address *target,
                unsigned flags)
{
    if (!source)
        return dial_from(place, NULL, target, flags);
    bool beside_client = flags & SOCKET_BESIDE_CLIENT;
    int fd = beside_client || is_churning()
                 ? dial_from_named_port(place, source, FIRST_NAMED_PORT, target, flags)
                 : -1;
    if (fd < 0 && beside_client)
        fd = dial_from_named_port(place, source, FIRST_EPHEMERAL_PORT, target, flags);
    if (fd < 0)
        fd = dial_from(place, &(struct address){.ip = *source}, target, flags);
    if (fd < 0 && errno == EADDRNOTAVAIL)
        fd = dial_from_named_port(place, source, FIRST_NAMED_PORT, target, flags);
    return fd;
}
