#include "pod/pod.h"

#include "base/name.h"
#include "io/netns.h"
#include "mesh/route/route.h"
#include "settings/settings.h"

#include <fcntl.h>
#include <unistd.h>

static bool is_bound_to(int fd, const struct address *address)
{
    struct address bound;
    struct ip any = ip_wildcard(true); /* what a kernel without IPv6 gives for either wildcard */
    return socket_local_address(fd, &bound) && bound.port == address->port &&
           (ip_equal(&bound.ip, &address->ip) || ip_equal(&bound.ip, &any));
}

static bool listen_on(struct pod *pod, const struct pod_spec *spec, enum pod_listener which,
                      struct address address, int type, unsigned flags, struct error *error)
{
    /* The lender's settings may differ from ours. */
    bool borrows = spec->listeners[which] > 0 && is_bound_to(spec->listeners[which], &address);
    pod->shares_listeners |= borrows;
    bool captured = pod->place.namespace_fd >= 0;
    /* Without a namespace of its own, the rules that surround the pod expect marks on dials only.
     */
    struct place place = captured ? pod->place : PLACE_OWN;
    place.share = NULL; /* enrolment may use the reserve */
    if (captured && settings.port_reuse)
        flags |= SOCKET_REUSE_PORT;
    pod->listeners[which] = borrows ? fcntl(spec->listeners[which], F_DUPFD_CLOEXEC, 0)
                                    : socket_listen(&place, &address, type, flags);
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
    unsigned flags = pod->keeps_source ? SOCKET_TRANSPARENT : 0;
    if (!listen_on(pod, spec, LISTENER_HBONE, any, SOCK_STREAM, flags, error)) {
        /* With "auto", a daemon that may not make transparent sockets does without. */
        if (errno != EPERM || settings.original_source != TRISTATE_AUTO)
            return false;
        pod->keeps_source = false;
        flags = 0;
        if (!listen_on(pod, spec, LISTENER_HBONE, any, SOCK_STREAM, flags, error))
            return false;
    }
    if (pod->is_self)
        return true;
    flags |= SOCKET_APPLICATION;
    return listen_on(pod, spec, LISTENER_OUTBOUND, (struct address){any.ip, PORT_OUTBOUND},
                     SOCK_STREAM, flags | SOCKET_INSIDE_POD, error) &&
           listen_on(pod, spec, LISTENER_PLAINTEXT, (struct address){any.ip, PORT_PLAINTEXT},
                     SOCK_STREAM, flags, error) &&
           (!settings.socks5_enabled ||
            listen_on(pod, spec, LISTENER_SOCKS5, (struct address){ip_loopback(true), PORT_SOCKS5},
                      SOCK_STREAM, flags | SOCKET_INSIDE_POD, error));
}

static bool open_dns_pair(struct pod *pod, const struct pod_spec *spec, struct address address,
                          struct error *error)
{
    bool v4 = ip_is_v4(&address.ip);
    return listen_on(pod, spec, v4 ? LISTENER_DNS_UDP_V4 : LISTENER_DNS_UDP_V6, address, SOCK_DGRAM,
                     0, error) &&
           listen_on(pod, spec, v4 ? LISTENER_DNS_TCP_V4 : LISTENER_DNS_TCP_V6, address,
                     SOCK_STREAM, 0, error);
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

static bool take_spec(struct pod *pod, const struct pod_spec *spec, struct error *error)
{
    pod->uid = name_intern(spec->uid);
    pod->name = name_intern(spec->name);
    pod->namespace = name_intern(spec->namespace);
    pod->service_account = name_intern(spec->service_account);
    pod->certificate_key = spec->certificate_key ? name_intern(spec->certificate_key) : NULL;
    pod->place.share = share_new();
    if (!pod->place.share || !pod->uid || !pod->name || !pod->namespace || !pod->service_account ||
        (spec->certificate_key && !pod->certificate_key))
        return error_set(error, "out of memory");
    pod->is_self = spec->is_self;
    pod->place.mark = spec->is_self ? 0 : settings.packet_mark;
    if (spec->namespace_fd < 0)
        return true;
    pod->place.namespace_fd = fcntl(spec->namespace_fd, F_DUPFD_CLOEXEC, 0);
    return pod->place.namespace_fd >= 0 ||
           error_set(error, "cannot keep the pod's namespace: %s", strerror(errno));
}

struct pod *pod_new(const struct pod_spec *spec, struct error *error)
{
    static unsigned next_home;
    struct pod *pod = calloc(1, sizeof *pod);
    if (!pod) {
        error_set(error, "out of memory");
        return NULL;
    }
    pod->references = 1;
    pod->place = PLACE_OWN;
    /* In turns: nothing is known yet of how busy the pod will be. */
    pod->home = worker_at(next_home++ % workers_count());
    for (size_t i = 0; i < LISTENER_COUNT; i++)
        pod->listeners[i] = -1;
    bool opened = take_spec(pod, spec, error) &&
                  (!settings.proxy_enabled || open_proxy_listeners(pod, spec, error)) &&
                  (!settings.dns_enabled || pod->is_self || open_dns_listeners(pod, spec, error));
    for (size_t i = 0; i < LISTENER_COUNT; i++)
        share_adopt(pod->place.share, pod->listeners[i]);
    share_adopt(pod->place.share, pod->place.namespace_fd);
    if (opened)
        return pod;
    pod_unref(pod);
    return NULL;
}

void pod_spec_close(struct pod_spec *spec)
{
    for (size_t i = 0; i < LISTENER_COUNT; i++)
        if (spec->listeners[i] > 0)
            close(spec->listeners[i]);
    memset(spec->listeners, 0, sizeof spec->listeners);
}

bool pod_matches(const struct pod *pod, const struct pod_spec *spec)
{
    bool same_key = pod->certificate_key && spec->certificate_key
                        ? strcmp(pod->certificate_key, spec->certificate_key) == 0
                        : pod->certificate_key == spec->certificate_key;
    return same_key && strcmp(pod->uid, spec->uid) == 0 && strcmp(pod->name, spec->name) == 0 &&
           strcmp(pod->namespace, spec->namespace) == 0 &&
           strcmp(pod->service_account, spec->service_account) == 0 &&
           pod->is_self == spec->is_self &&
           (spec->namespace_fd < 0 ? pod->place.namespace_fd < 0
                                   : netns_same(pod->place.namespace_fd, spec->namespace_fd));
}

void pod_close_listeners(struct pod *pod)
{
    for (size_t i = 0; i < LISTENER_COUNT; i++) {
        share_close(pod->listeners[i]);
        pod->listeners[i] = -1;
    }
}

struct pod *pod_ref(struct pod *pod)
{
    atomic_fetch_add(&pod->references, 1);
    return pod;
}

void pod_unref(struct pod *pod)
{
    if (!pod || atomic_fetch_sub(&pod->references, 1) != 1)
        return;
    pod_close_listeners(pod);
    share_close(pod->place.namespace_fd);
    share_free(pod->place.share);
    name_unref(pod->uid);
    name_unref(pod->name);
    name_unref(pod->namespace);
    name_unref(pod->service_account);
    name_unref(pod->certificate_key);
    free(pod);
}
