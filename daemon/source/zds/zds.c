#include "source/zds/zds.h"

#include "base/dice.h"
#include "io/descriptors.h"
#include "log/log.h"
#include "pod/pod_store.h"
#include "settings/settings.h"
#include "source/backoff.h"
#include "source/zds/zds.pb-c.h"
#include "source/zds/zds_pods.h"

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

static pod_lender *lender;

/* istio-cni sends one request at a time, and waits for its ack. */
static struct {
    Zds__Request *message; /* NULL between requests */
    struct descriptors descriptors;
    struct pod_spec spec; /* of an add */
} request;

static void hang_up(void)
{
    assert(!request.message); /* a hand-over answers its loan before it redials or drains */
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
    worker_start_timer(&timer, delay_ms);
    zds_pods_set_synced(false);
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

/* Acknowledges the request. `in_order` is false if istio-cni broke the protocol. A pod that cannot
 * be served is no such case, and has only an `error`. */
static void answer(bool in_order, struct error *error)
{
    protobuf_c_message_free_unpacked((ProtobufCMessage *)request.message, NULL);
    request.message = NULL;
    descriptors_close(&request.descriptors);
    worker_watch(&reader, EV_READ);
    if (!send_ack(error)) {
        dial_later(errno == EPIPE ? "it hung up" : strerror(errno));
    } else if (!in_order) {
        dial_later(error->text);
    } else {
        if (state == ZDS_SNAPSHOT)
            worker_start_timer(&timer, SNAPSHOT_SILENCE_MS);
        zds_pods_set_synced(state == ZDS_SYNCED);
    }
}

static void finish_add(void)
{
    struct error error;
    if (zds_pods_add(&request.spec, &error))
        error.text[0] = '\0';
    pod_spec_close(&request.spec);
    answer(true, &error);
}

static void begin_add(const Zds__Add *add, int namespace_fd)
{
    request.spec = (struct pod_spec){.uid = add->uid,
                                     .name = add->pod->name,
                                     .namespace = add->pod->namespace_,
                                     .service_account = add->pod->service_account,
                                     .namespace_fd = namespace_fd};
    const struct pod *known = pod_store_find(add->uid);
    if ((known && pod_matches(known, &request.spec)) || !lender(&request.spec, finish_add))
        finish_add();
    else
        worker_watch(&reader, 0);
}

static bool is_in_order(const Zds__Request *message, size_t descriptor_count, struct error *error)
{
    if (!message)
        return error_set(error, "a request that cannot be decoded");
    if (message->kind_case == ZDS__REQUEST__KIND_ADD)
        return (descriptor_count > 0 ||
                error_set(error, "an add without a namespace descriptor")) &&
               ((message->add->uid[0] && message->add->pod) ||
                error_set(error, "an add without uid or workload_info"));
    if (descriptor_count > 0)
        return error_set(error, "a descriptor with a request that takes none");
    if (message->kind_case == ZDS__REQUEST__KIND__NOT_SET)
        return error_set(error, "an empty or unknown request");
    return message->kind_case == ZDS__REQUEST__KIND_REMOVE || state == ZDS_SNAPSHOT ||
           error_set(error, "a keep or snapshot_sent after the snapshot");
}

static void handle(const Zds__Request *message)
{
    if (message->kind_case == ZDS__REQUEST__KIND_ADD) {
        begin_add(message->add, *(const int *)request.descriptors.fds.data);
        return;
    }
    if (message->kind_case == ZDS__REQUEST__KIND_REMOVE) {
        zds_pods_remove(message->remove->uid);
    } else if (message->kind_case == ZDS__REQUEST__KIND_KEEP) {
        zds_pods_keep(message->keep->uid);
    } else {
        zds_pods_end_snapshot();
        LOG(LOG_INFO, LOG_INPOD, "received the snapshot of pods");
        state = ZDS_SYNCED;
        failures = 0;
    }
    answer(true, &(struct error){""});
}

static void on_readable(ev_io *io, UNUSED int events)
{
    uint8_t bytes[PACKET_MOST_BYTES];
    struct msghdr packet = {.msg_iov = &(struct iovec){bytes, sizeof bytes}, .msg_iovlen = 1};
    ssize_t length = descriptors_receive(io->fd, &packet, &request.descriptors);
    if (length < 0) {
        if (errno != EAGAIN)
            dial_later(strerror(errno));
        return;
    }
    ev_timer_stop(worker_loop(), &timer);
    /* The end of the stream reads like an empty packet. The ack, which fails, tells them apart. */
    struct error error;
    size_t descriptor_count = descriptors_count(&request.descriptors);
    request.message = zds__request__unpack(NULL, (size_t)length, bytes);
    if (descriptor_count > 1)
        error_set(&error, "more than one descriptor in a request");
    else if (packet.msg_flags & (MSG_TRUNC | MSG_CTRUNC))
        error_set(&error, "a request over %d bytes, or no room for its descriptor",
                  PACKET_MOST_BYTES);
    else if (is_in_order(request.message, descriptor_count, &error)) {
        handle(request.message);
        return;
    }
    answer(false, &error);
}

void zds_start(void)
{
    int fd = socket_open(&PLACE_OWN, AF_UNIX, SOCK_SEQPACKET);
    worker_start_io(&reader, on_readable, fd, EV_READ);
    Zds__Hello hello = ZDS__HELLO__INIT;
    hello.version = PROTOCOL_VERSION;
    if (fd < 0 || connect(fd, (const struct sockaddr *)&server, sizeof server) != 0 ||
        !send_message(&hello.base) || !zds_pods_begin_snapshot()) {
        dial_later(strerror(errno));
        return;
    }
    LOG(LOG_INFO, LOG_INPOD, "connected to istio-cni");
    state = ZDS_SNAPSHOT;
    worker_start_timer(&timer, SNAPSHOT_SILENCE_MS);
    zds_pods_set_synced(false);
}

static void on_timer(UNUSED struct ev_loop *loop, UNUSED ev_timer *expired, UNUSED int events)
{
    if (state == ZDS_WAITING)
        zds_start();
    else
        dial_later("the snapshot of pods did not come");
}

bool zds_prepare(pod_lender *given_lender, struct error *error)
{
    lender = given_lender;
    size_t length = strlen(settings.zds_socket);
    if (length == 0 || length >= sizeof server.sun_path)
        return error_set(error, "INPOD_UDS must be a path of 1 to %zu bytes",
                         sizeof server.sun_path - 1);
    memcpy(server.sun_path, settings.zds_socket, length);
    ev_init(&timer, on_timer);
    zds_pods_init();
    return true;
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
    zds_start();
}
