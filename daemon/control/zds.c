#include "control/zds.h"

#include "base/clock.h"
#include "base/dice.h"
#include "base/log.h"
#include "base/settings.h"
#include "control/backoff.h"
#include "control/readiness.h"
#include "control/zds.pb-c.h"
#include "control/zds_pods.h"

#include <errno.h>
#include <sys/un.h>
#include <unistd.h>

enum {
    PROTOCOL_VERSION = 1,
    PACKET_MOST_BYTES = 1024,
    SNAPSHOT_SILENCE_MS = 10000,
};

static enum {
    ZDS_STOPPED,
    ZDS_WAITING,  /* for the timer, to dial */
    ZDS_SNAPSHOT, /* for the list of pods to end; the timer limits a silence */
    ZDS_SYNCED,
} state;
static struct sockaddr_un server = {.sun_family = AF_UNIX};
static ev_io reader;
static ev_timer timer;
static unsigned failures; /* since the last snapshot */

struct packet {
    uint8_t bytes[PACKET_MOST_BYTES];
    size_t length;
    bool truncated;
    int descriptor; /* -1 if none came */
    bool surplus_descriptors;
};

static void update_readiness(void)
{
    readiness_set(BLOCKER_PODS, state != ZDS_SYNCED || zds_pods_block_readiness());
}

static void set_timer(int64_t delay_ms)
{
    timer.repeat = clock_seconds(delay_ms);
    ev_timer_again(worker_loop(), &timer);
}

static void hang_up(void)
{
    ev_timer_stop(worker_loop(), &timer);
    if (worker_watched(&reader)) {
        ev_io_stop(worker_loop(), &reader);
        close(reader.fd);
    }
}

static void dial_later(const char *cause)
{
    int64_t delay_ms = backoff_delay_ms(failures++, dice_roll());
    LOG_FIELDS(LOG_WARN, LOG_INPOD, "no connection to istio-cni", LOG_TEXT("error", cause),
               LOG_TEXT("socket", server.sun_path), LOG_NUMBER("retry_ms", delay_ms));
    hang_up();
    state = ZDS_WAITING;
    set_timer(delay_ms);
    update_readiness();
}

/* One packet is out at a time, so a full socket means that istio-cni has stopped reading. */
static bool send_message(const ProtobufCMessage *message)
{
    _Static_assert(sizeof(struct error) + 16 < PACKET_MOST_BYTES, "any ack fits in a packet");
    uint8_t bytes[PACKET_MOST_BYTES];
    return send(reader.fd, bytes, protobuf_c_message_pack(message, bytes), MSG_NOSIGNAL) >= 0;
}

static bool send_ack(struct error *error)
{
    Zds__Ack ack = ZDS__ACK__INIT;
    Zds__Response response = ZDS__RESPONSE__INIT;
    ack.error = error->text;
    response.ack = &ack;
    return send_message(&response.base);
}

static bool receive(struct packet *packet)
{
    union {
        struct cmsghdr aligned;
        char bytes[CMSG_SPACE(2 * sizeof(int))]; /* the kernel closes any that do not fit */
    } control;
    struct msghdr message = {.msg_iov = &(struct iovec){packet->bytes, sizeof packet->bytes},
                             .msg_iovlen = 1,
                             .msg_control = control.bytes,
                             .msg_controllen = sizeof control.bytes};
    ssize_t length = recvmsg(reader.fd, &message, MSG_CMSG_CLOEXEC);
    if (length < 0)
        return false;
    packet->length = (size_t)length;
    packet->truncated = message.msg_flags & (MSG_TRUNC | MSG_CTRUNC);
    const struct cmsghdr *rights = CMSG_FIRSTHDR(&message);
    if (!rights || rights->cmsg_level != SOL_SOCKET || rights->cmsg_type != SCM_RIGHTS)
        return true;
    for (size_t i = 0; CMSG_LEN((i + 1) * sizeof(int)) <= rights->cmsg_len; i++) {
        int fd;
        memcpy(&fd, CMSG_DATA(rights) + i * sizeof fd, sizeof fd);
        packet->surplus_descriptors = i > 0;
        if (i > 0)
            close(fd);
        else
            packet->descriptor = fd;
    }
    return true;
}

/* These return false if istio-cni broke the protocol. A pod that cannot be served is no such case,
 * and sets only `error`. */

static bool handle_add(const Zds__Add *add, int namespace_fd, struct error *error)
{
    if (namespace_fd < 0)
        return error_set(error, "an add without a namespace descriptor");
    if (add->uid[0] == '\0' || !add->pod)
        return error_set(error, "an add without uid or workload_info");
    struct pod_spec spec = {.uid = add->uid,
                            .name = add->pod->name,
                            .namespace = add->pod->namespace_,
                            .service_account = add->pod->service_account,
                            .namespace_fd = namespace_fd};
    if (zds_pods_add(&spec, error))
        error->text[0] = '\0';
    return true;
}

static bool handle_request(const Zds__Request *request, int descriptor, struct error *error)
{
    if (request->kind_case == ZDS__REQUEST__KIND_ADD)
        return handle_add(request->add, descriptor, error);
    if (descriptor >= 0)
        return error_set(error, "a descriptor with a request that takes none");
    if (request->kind_case == ZDS__REQUEST__KIND_REMOVE) {
        zds_pods_remove(request->remove->uid);
        return true;
    }
    if (request->kind_case == ZDS__REQUEST__KIND__NOT_SET)
        return error_set(error, "an empty or unknown request");
    if (state != ZDS_SNAPSHOT)
        return error_set(error, "a keep or snapshot_sent after the snapshot");
    if (request->kind_case == ZDS__REQUEST__KIND_KEEP) {
        zds_pods_keep(request->keep->uid);
        return true;
    }
    zds_pods_end_snapshot();
    LOG(LOG_INFO, LOG_INPOD, "received the snapshot of pods");
    state = ZDS_SYNCED;
    failures = 0;
    return true;
}

static bool handle_packet(const struct packet *packet, struct error *error)
{
    if (packet->surplus_descriptors)
        return error_set(error, "more than one descriptor in a request");
    if (packet->truncated)
        return error_set(error, "a request over %d bytes, or no room for its descriptor",
                         PACKET_MOST_BYTES);
    Zds__Request *request = zds__request__unpack(NULL, packet->length, packet->bytes);
    if (!request)
        return error_set(error, "a request that cannot be decoded");
    bool in_order = handle_request(request, packet->descriptor, error);
    zds__request__free_unpacked(request, NULL);
    return in_order;
}

static void on_readable(UNUSED struct ev_loop *loop, ev_io *io, int events)
{
    if (worker_rewatch(io, events))
        return;
    struct packet packet = {.descriptor = -1};
    if (!receive(&packet)) {
        if (errno != EAGAIN)
            dial_later(strerror(errno));
        return;
    }
    /* The end of the stream reads like an empty packet. The ack, which fails, tells them apart. */
    struct error error = {""};
    bool in_order = handle_packet(&packet, &error);
    if (packet.descriptor >= 0)
        close(packet.descriptor);
    if (!send_ack(&error)) {
        dial_later(errno == EPIPE ? "it hung up" : strerror(errno));
    } else if (!in_order) {
        dial_later(error.text);
    } else {
        set_timer(state == ZDS_SNAPSHOT ? SNAPSHOT_SILENCE_MS : 0);
        update_readiness();
    }
}

static void dial(void)
{
    int fd = socket_open(&PLACE_OWN, AF_UNIX, SOCK_SEQPACKET);
    if (fd >= 0) {
        ev_io_set(&reader, fd, EV_READ);
        ev_io_start(worker_loop(), &reader);
    }
    Zds__Hello hello = ZDS__HELLO__INIT;
    hello.version = PROTOCOL_VERSION;
    if (fd < 0 || connect(fd, (const struct sockaddr *)&server, sizeof server) != 0 ||
        !send_message(&hello.base) || !zds_pods_begin_snapshot()) {
        dial_later(strerror(errno));
        return;
    }
    LOG(LOG_INFO, LOG_INPOD, "connected to istio-cni");
    state = ZDS_SNAPSHOT;
    set_timer(SNAPSHOT_SILENCE_MS);
    update_readiness();
}

static void on_timer(UNUSED struct ev_loop *loop, UNUSED ev_timer *expired, UNUSED int events)
{
    if (state == ZDS_WAITING)
        dial();
    else
        dial_later("the snapshot of pods did not come");
}

bool zds_prepare(struct error *error)
{
    size_t length = strlen(settings.zds_socket);
    if (length == 0 || length >= sizeof server.sun_path)
        return error_set(error, "INPOD_UDS must be a path of 1 to %zu bytes",
                         sizeof server.sun_path - 1);
    memcpy(server.sun_path, settings.zds_socket, length);
    ev_init(&reader, on_readable);
    ev_init(&timer, on_timer);
    zds_pods_init(update_readiness);
    update_readiness();
    return true;
}

void zds_start(void)
{
    dial();
}

void zds_stop(void)
{
    hang_up();
    zds_pods_forget_pending();
    state = ZDS_STOPPED;
}

void zds_redial(void)
{
    if (state == ZDS_STOPPED)
        return;
    hang_up();
    dial();
}
