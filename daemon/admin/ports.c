#include "admin/ports.h"

#include "admin/tools_socket.h"
#include "base/clock.h"
#include "io/socket.h"
#include "settings/settings.h"

#include <inttypes.h>
#include <sys/un.h>

static int listeners[ADMIN_PORT_COUNT][2];

static bool listen_on(struct address address, unsigned flags, int *out, struct error *error)
{
    if ((*out = socket_listen(&PLACE_OWN, &address, SOCK_STREAM, flags)) >= 0)
        return true;
    int cause = errno;
    error_set(error, "cannot listen on %s: %s%s", address_text(&address).text, strerror(cause),
              cause == EADDRINUSE ? ". Stop the program that has this port, or set another" : "");
    errno = cause;
    return false;
}

/* `text` is "IP:PORT" or "localhost:PORT". */
static bool open_port(const char *text, unsigned flags, int out[2], struct error *error)
{
    struct address address;
    if (address_parse(text, &address)) {
        struct ip any = ip_wildcard(false);
        if (ip_equal(&address.ip, &any))
            address.ip = ip_wildcard(!settings.ipv6_enabled);
        return listen_on(address, flags, &out[0], error);
    }
    char host[sizeof "localhost"];
    if (!address_split(text, host, sizeof host, &address.port))
        return error_set(error, "the address must be localhost:PORT or IP:PORT");
    /* IPv6 may be switched off here. */
    return listen_on((struct address){ip_loopback(true), address.port}, flags, &out[0], error) &&
           (!settings.ipv6_enabled ||
            listen_on((struct address){ip_loopback(false), address.port}, flags, &out[1], error) ||
            errno == EADDRNOTAVAIL || errno == EAFNOSUPPORT);
}

/* A client is told the process that listens, so `--pid` is the keeper's. */
static bool open_tools_socket(int *out, struct error *error)
{
    struct sockaddr_un name = {.sun_family = AF_UNIX};
    int length = snprintf(name.sun_path + 1, sizeof name.sun_path - 1,
                          TOOLS_SOCKET_PREFIX "%" PRId64, clock_monotonic_us());
    socklen_t size = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + (size_t)length);
    return ((*out = socket_open(&PLACE_OWN, AF_UNIX, SOCK_STREAM)) >= 0 &&
            bind(*out, (struct sockaddr *)&name, size) == 0 && listen(*out, SOMAXCONN) == 0) ||
           error_set(error, "cannot open the socket for status, doctor and explain: %s",
                     strerror(errno));
}

bool admin_ports_open(bool share, struct error *error)
{
    const struct {
        const char *key;
        const char *address;
    } ports[] = {
        [ADMIN_PORT_READINESS] = {"readinessAddress", settings.readiness_address},
        [ADMIN_PORT_STATS] = {"statsAddress", settings.stats_address},
        [ADMIN_PORT_ADMIN] = {"adminAddress", settings.admin_address},
    };
    memset(listeners, -1, sizeof listeners);
    if (!open_tools_socket(listeners[ADMIN_PORT_TOOLS], error))
        return false;
    for (size_t i = ADMIN_PORT_READINESS; i < ADMIN_PORT_COUNT; i++)
        if (*ports[i].address &&
            !open_port(ports[i].address, share ? SOCKET_REUSE_PORT : 0, listeners[i], error))
            return error_prefix(error, "%s", ports[i].key);
    return true;
}

struct admin_ports admin_ports_list(struct descriptors *list)
{
    struct admin_ports ports;
    for (size_t port = 0; port < ADMIN_PORT_COUNT; port++)
        for (size_t i = 0; i < ARRAY_LENGTH(listeners[port]); i++)
            ports.numbers[port][i] = descriptors_add(list, listeners[port][i]);
    return ports;
}
