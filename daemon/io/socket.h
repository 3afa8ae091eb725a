/* Sockets, in the daemon's network namespace or another. All are non-blocking. */
#pragma once

#include "base/address.h"
#include "base/error.h"
#include "base/queue.h"
#include "io/share.h"

#include <poll.h>
#include <sys/types.h>

/* Where a socket is made. */
struct place {
    uint32_t number;     /* of its pod, by which a carrier names it; 0 for the daemon's own */
    int namespace_fd;    /* -1 for the daemon's own namespace, and in a carrier */
    uint32_t mark;       /* SO_MARK; 0 sets none */
    struct share *share; /* pays for the sockets, which share_close must close; may be NULL */
};
#define PLACE_OWN ((struct place){.namespace_fd = -1})
/* For the daemon's own dials: its namespace is captured on a host and in dedicated mode. */
#define PLACE_UNCAPTURED ((struct place){.namespace_fd = -1, .mark = settings.packet_mark})

/* Call once, before threads start and any socket is made in another namespace. */
bool socket_note_own_namespace(struct error *error);
/* Does that, if pods will be served, and checks that the daemon may set marks.
 * The errors of these two name the missing capability. */
bool socket_prepare_namespaces(struct error *error);
/* After that. A daemon that serves only its host has no need to. */
bool socket_may_enter_namespaces(struct error *error);

/* The keeper's, as are socket_make and socket_listen; a carrier has io/stock.h. It always returns
 * to the daemon's namespace. -1 with errno on failure, as for all that return a descriptor. */
int socket_open_protocol(const struct place *place, int family, int type, int protocol);
/* With the family's usual protocol. */
int socket_open(const struct place *place, int family, int type);

/* All that a carrier can get. Each of IPv6 follows its twin. */
enum socket_kind {
    SOCKET_TCP,
    SOCKET_TCP_V6,
    SOCKET_FOREIGN, /* of TCP, and may be bound to any host's address */
    SOCKET_FOREIGN_V6,
    SOCKET_UDP,
    SOCKET_UDP_V6,
    SOCKET_DIAGNOSTICS, /* of netlink. With no capability, it can only look */
    SOCKET_KIND_COUNT,
};

static inline enum socket_kind socket_kind_for(enum socket_kind v4_kind, bool v4)
{
    return v4_kind + !v4;
}

/* Makes up to `count`, and returns how many. If fewer, errno says why. */
size_t socket_make(const struct place *place, enum socket_kind kind, int *fds, size_t count);

enum {
    LONG_LINK_US = 5000 /* of round trip */
};

enum socket_flag {
    SOCKET_REUSE_PORT = 1,
    SOCKET_TRANSPARENT = 2,
    SOCKET_APPLICATION = 4, /* closing it sends a reset, unless by socket_close_cleanly */
    /* The dial's source is a client that itself connects to this target. Conntrack would confuse
     * the two if they ever had the same port, so the dial keeps off those that clients pick. */
    SOCKET_BESIDE_CLIENT = 8,
    SOCKET_INSIDE_POD = 16, /* its packets cross no network */
    SOCKET_KEEPS_SYN = 32,  /* for socket_traits_read_syn */
    SOCKET_BARE = 64,       /* the caller will use socket_equip, if the connection lasts */
};

bool socket_set_option(int fd, int level, int option, int value);

/* What every TCP socket of ours has, and what these of enum socket_flag add. */
bool socket_set_stream_options(int fd, unsigned flags);
/* Those of them that a brief and small connection would never notice. They take six calls. */
bool socket_equip(int fd, unsigned flags);

/* For a socket that another daemon made, with its own settings. */
void socket_renew_keepalive(int fd);

/* Binds a SOCK_STREAM or SOCK_DGRAM socket; the former listens. The IPv6 wildcard takes both
 * families, or IPv4 alone on a kernel without IPv6. Accepted sockets inherit all options. */
int socket_listen(const struct place *place, const struct address *address, int type,
                  unsigned flags);
/* Makes a TCP listener ignore new clients for good, in every process that has it. Those that it has
 * already answered can still be accepted. */
bool socket_ignore_new_clients(int listener);
/* Takes the pending errno value; 0 if none. */
int socket_error(int fd);

/* What is left of the window that the other end has offered, after all that we have queued. */
size_t socket_promised_room(int fd);
/* UINT32_MAX if it is not known, or `fd` is -1. */
uint32_t socket_least_round_trip_us(int fd);

/* Whether a socket that has failed had been connected before. */
bool socket_was_connected(int fd);

bool socket_local_address(int fd, struct address *out);
bool socket_peer_address(int fd, struct address *out);
/* What the client dialled, before any redirection. */
bool socket_original_destination(int fd, bool v4, struct address *out);
/* An accepted socket is as transparent as its listener, which harms it if it was redirected. */
void socket_shed_transparency(int fd, const struct address *original);

/* Resets the connection and keeps the descriptor, whose next read fails. */
void socket_abort(int fd);

/* As send(2), but a full socket gives 0. */
ssize_t socket_send(int fd, const void *bytes, size_t length);
/* Sends from the front of `queue` and drops what went. Returns as socket_send does. */
ssize_t socket_send_queue(int fd, struct queue *queue);

/* Drops up to `most` bytes that have arrived. The result is that of recv. */
static inline ssize_t socket_discard(int fd, size_t most)
{
    return recv(fd, NULL, most, MSG_TRUNC);
}

/* Lets the kernel queue all of `queue` at once, and sends it. False if a part is left. */
bool socket_send_whole_queue(int fd, struct queue *queue);
/* For a caller that reads on to the end after a failed send. A failure such as ENOMEM leaves the
 * connection standing, so that end would never come. */
void socket_end_input(int fd);
/* Bytes written that the other end has not yet acknowledged. */
size_t socket_unacknowledged(int fd);
/* Those of them that have not even left. */
size_t socket_unsent(int fd);
/* On a long link, lets the kernel queue a part of a round trip's bytes. */
void socket_fit_unsent(int fd);
/* Which of poll(2)'s `events` hold now, along with POLLERR and POLLHUP. */
int socket_poll(int fd, short events);
/* Finds a vanished peer within 90 s, and keeps conntrack from forgetting a half-closed flow. */
void socket_probe_often(int fd);
/* Whether the peer has ignored retransmissions for as long. Keepalives do not run meanwhile. */
bool socket_is_deserted(int fd);
void socket_close_cleanly(int fd);
