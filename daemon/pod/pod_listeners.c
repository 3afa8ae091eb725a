#include "pod/pod_listeners.h"

#include "base/file.h"
#include "mesh/route/route.h"
#include "settings/settings.h"

#include <fcntl.h>

static bool is_wildcard(const struct ip *ip)
{
    struct ip any = ip_wildcard(ip_is_v4(ip));
    return ip_equal(ip, &any);
}

/* Either wildcard will do for the other. A second listener beside the lender's would get some of
 * its clients, and nobody would accept them. */
static bool can_stand_for(int fd, const struct address *address)
{
    struct address bound;
    return socket_local_address(fd, &bound) && bound.port == address->port &&
           (ip_equal(&bound.ip, &address->ip) ||
            (is_wildcard(&bound.ip) && is_wildcard(&address->ip)));
}

/* Without a namespace of its own, the rules that surround the pod expect marks on dials only. With
 * one, they take any marked packet on the loopback for part of a dial from a client's address, and
 * route all packets of its connection twice. Replies to the pod's own clients need no mark. */
static struct place place_of(const struct pod *pod, enum pod_listener which)
{
    struct place place = pod->has_namespace ? pod->place : PLACE_OWN;
    if (which == LISTENER_OUTBOUND || which == LISTENER_SOCKS5)
        place.mark = 0;
    return place;
}

static bool is_datagram(enum pod_listener which)
{
    return which == LISTENER_DNS_UDP_V4 || which == LISTENER_DNS_UDP_V6;
}

static unsigned flags_of(const struct pod *pod, enum pod_listener which)
{
    static const unsigned by_kind[LISTENER_COUNT] = {
        [LISTENER_OUTBOUND] = SOCKET_APPLICATION | SOCKET_INSIDE_POD | SOCKET_KEEPS_SYN,
        [LISTENER_PLAINTEXT] = SOCKET_APPLICATION,
        [LISTENER_SOCKS5] = SOCKET_APPLICATION | SOCKET_INSIDE_POD,
    };
    return by_kind[which] |
           (pod->keeps_source && which <= LISTENER_SOCKS5 ? SOCKET_TRANSPARENT : 0) |
           (pod->has_namespace && settings.port_reuse ? SOCKET_REUSE_PORT : 0);
}

static bool listen_on(struct pod *pod, const struct pod_spec *spec, enum pod_listener which,
                      struct address address, struct error *error)
{
    /* The lender's settings may differ from ours. */
    bool borrows = spec->listeners[which] > 0 && can_stand_for(spec->listeners[which], &address);
    pod->shares_listeners |= borrows;
    struct place place = place_of(pod, which);
    pod->listeners[which] =
        borrows ? fcntl(spec->listeners[which], F_DUPFD_CLOEXEC, 0)
                : socket_listen(&place, &address, is_datagram(which) ? SOCK_DGRAM : SOCK_STREAM,
                                flags_of(pod, which));
    if (pod->listeners[which] >= 0)
        return true;
    int cause = errno;
    error_set(error, "cannot listen on %s: %s%s", address_text(&address).text, strerror(cause),
              cause == EADDRINUSE ? ". Stop the other program in the pod that has this port"
              : cause == EINVAL   ? ". Is the pod's namespace a network namespace?"
                                  : "");
    errno = cause;
    return false;
}

static bool open_proxy_listeners(struct pod *pod, const struct pod_spec *spec, struct error *error)
{
    struct address any = {ip_wildcard(!settings.ipv6_enabled), PORT_HBONE};
    pod->keeps_source = !pod->is_self && settings.original_source != TRISTATE_OFF;
    if (!listen_on(pod, spec, LISTENER_HBONE, any, error)) {
        /* With "auto", a daemon that may not make transparent sockets does without. */
        if (errno != EPERM || settings.original_source != TRISTATE_AUTO)
            return false;
        pod->keeps_source = false;
        if (!listen_on(pod, spec, LISTENER_HBONE, any, error))
            return false;
    }
    return pod->is_self || (listen_on(pod, spec, LISTENER_OUTBOUND,
                                      (struct address){any.ip, PORT_OUTBOUND}, error) &&
                            listen_on(pod, spec, LISTENER_PLAINTEXT,
                                      (struct address){any.ip, PORT_PLAINTEXT}, error) &&
                            (!settings.socks5_enabled ||
                             listen_on(pod, spec, LISTENER_SOCKS5,
                                       (struct address){ip_loopback(true), PORT_SOCKS5}, error)));
}

static bool open_dns_pair(struct pod *pod, const struct pod_spec *spec, struct address address,
                          struct error *error)
{
    bool v4 = ip_is_v4(&address.ip);
    return listen_on(pod, spec, v4 ? LISTENER_DNS_UDP_V4 : LISTENER_DNS_UDP_V6, address, error) &&
           listen_on(pod, spec, v4 ? LISTENER_DNS_TCP_V4 : LISTENER_DNS_TCP_V6, address, error);
}

static bool open_dns_listeners(struct pod *pod, const struct pod_spec *spec, struct error *error)
{
    struct address address;
    if (address_parse(settings.dns_address, &address))
        return open_dns_pair(pod, spec, address, error);
    char host[sizeof "localhost"];
    if (!address_split(settings.dns_address, host, sizeof host, &address.port) ||
        strcmp(host, "localhost") != 0)
        return error_set(error, "the DNS proxy's address must be localhost:PORT or IP:PORT");
    if (!open_dns_pair(pod, spec, (struct address){ip_loopback(true), address.port}, error))
        return false;
    /* A pod may have IPv6 switched off. */
    return !settings.ipv6_enabled ||
           open_dns_pair(pod, spec, (struct address){ip_loopback(false), address.port}, error) ||
           errno == EADDRNOTAVAIL || errno == EAFNOSUPPORT;
}

bool pod_open_listeners(struct pod *pod, const struct pod_spec *spec, struct error *error)
{
    return (!settings.proxy_enabled || open_proxy_listeners(pod, spec, error)) &&
           (!settings.dns_enabled || pod->is_self || open_dns_listeners(pod, spec, error));
}

bool pod_ignore_new_clients(const struct pod *pod)
{
    bool any = false;
    for (size_t which = 0; !pod->shares_listeners && which <= LISTENER_SOCKS5; which++)
        any |= pod->listeners[which] >= 0 && socket_ignore_new_clients(pod->listeners[which]);
    return any;
}

void pod_renew_listeners(const struct pod *pod)
{
    for (enum pod_listener which = 0; pod->shares_listeners && which < LISTENER_COUNT; which++) {
        int fd = pod->listeners[which];
        if (fd >= 0 && pod->has_namespace)
            socket_set_option(fd, SOL_SOCKET, SO_MARK, (int)place_of(pod, which).mark);
        if (fd < 0 || is_datagram(which))
            continue;
        socket_set_stream_options(fd, flags_of(pod, which));
        socket_renew_keepalive(fd);
        socket_set_option(fd, SOL_IP, IP_TRANSPARENT,
                          (flags_of(pod, which) & SOCKET_TRANSPARENT) != 0);
    }
}

int pod_open_replacement(const struct pod *pod, enum pod_listener which)
{
    int old = pod->listeners[which];
    struct address address;
    if (!pod->shares_listeners || old < 0 || !socket_local_address(old, &address) ||
        !is_wildcard(&address.ip) || ip_is_v4(&address.ip) == !settings.ipv6_enabled)
        return -1;
    address.ip = ip_wildcard(!settings.ipv6_enabled);
    struct place place = place_of(pod, which);
    /* On a kernel without IPv6, the old one is the best there is. */
    int probe = socket_open(&place, ip_is_v4(&address.ip) ? AF_INET : AF_INET6, SOCK_STREAM);
    file_close(probe);
    if (probe < 0 || !socket_set_option(old, SOL_SOCKET, SO_REUSEPORT, 1))
        return -1;
    int fd = socket_listen(&place, &address, SOCK_STREAM, flags_of(pod, which) | SOCKET_REUSE_PORT);
    if (!(flags_of(pod, which) & SOCKET_REUSE_PORT))
        socket_set_option(fd >= 0 ? fd : old, SOL_SOCKET, SO_REUSEPORT, 0);
    return fd;
}
