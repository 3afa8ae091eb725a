/* Pods and their listeners. The keeper holds each listener too, so none closes when a carrier dies.
 */
#include "log/log.h"
#include "mirror/mirror.h"
#include "pod/pod_listeners.h"
#include "pod/pod_store.h"
#include "process/carrier.h"
#include "process/lifecycle.h"
#include "proxy/proxy.h"

#include <unistd.h>

enum {
    RESEND_DELAY_MS = 100,
    TCP_HANDSHAKE_GRACE_US = 5000,
};

static bool accepts_shared;
static ev_timer resend;

struct pod_copy {
    struct pod *pod;
    bool shares_certificates;
    uint32_t listener_numbers[LISTENER_COUNT];
};

static void copy_pod(struct codec *codec, const struct pod_copy *copy)
{
    const struct pod *pod = copy->pod;
    codec_text(codec, &pod->uid);
    codec_text(codec, &pod->name);
    codec_text(codec, &pod->namespace);
    codec_text(codec, &pod->service_account);
    codec_text(codec, &pod->certificate_key);
    CODEC_VALUE(codec, pod->place.number);
    CODEC_VALUE(codec, pod->is_self);
    CODEC_VALUE(codec, pod->has_namespace);
    CODEC_VALUE(codec, pod->shares_listeners);
    CODEC_VALUE(codec, pod->keeps_source);
    CODEC_VALUE(codec, copy->shares_certificates);
    CODEC_VALUE(codec, copy->listener_numbers);
}

/* A carrier with no room for one more pod goes on with the others, and is offered it again. */
static bool send_pod(struct pod *pod)
{
    struct buffer bytes = {0};
    struct message order = {.kind = ORDER_ADD_POD};
    struct pod_copy copy = {pod, pods_share_certificates(), {0}};
    for (size_t i = 0; i < LISTENER_COUNT; i++)
        copy.listener_numbers[i] = descriptors_add(&order.descriptors, pod->listeners[i]);
    copy_pod(&(struct codec){.out = &bytes}, &copy);
    order.bytes = (ProtobufCBinaryData){bytes.length, bytes.data};
    bool has_room = !bytes.failed && !order.descriptors.fds.failed &&
                    carrier_try(&order, NULL, false) != ORDER_NO_ROOM;
    descriptors_forget(&order.descriptors);
    buffer_free(&bytes);
    if (!has_room)
        worker_start_timer(&resend, RESEND_DELAY_MS);
    return has_room;
}

enum order_outcome mirror_take_pod(struct message *order, UNUSED struct message *answer)
{
    struct pod original = {0};
    struct pod_copy copy = {.pod = &original};
    copy_pod(&(struct codec){.in = order->bytes}, &copy);
    const struct pod *known = pod_store_find(original.uid);
    if (known && known->place.number == original.place.number)
        return ORDER_DONE;
    if (!copy.shares_certificates)
        pods_have_own_certificates();
    for (size_t i = 0; i < LISTENER_COUNT; i++)
        original.listeners[i] = descriptors_take(&order->descriptors, copy.listener_numbers[i]);
    struct pod *pod = pod_new_copy(&original);
    if (!pod) {
        pod_close_listeners(&original);
        return ORDER_NO_ROOM;
    }
    pod_store_add(pod);
    return ORDER_DONE;
}

static void send_all(void)
{
    for (struct pod *pod = NULL; (pod = pod_store_next(pod));)
        send_pod(pod);
}

static void on_resend(UNUSED struct ev_loop *loop, UNUSED ev_timer *timer, UNUSED int events)
{
    send_all();
}

static void on_added(struct pod *pod)
{
    if (lifecycle_stage() >= LIFECYCLE_DRAINING)
        pod_close_listeners(pod);
    if (accepts_shared)
        pod_renew_listeners(pod);
    mirror_flush_mesh();
    if (!send_pod(pod))
        LOG(LOG_ERROR, LOG_PROXY, "out of memory: pod %s is not served yet", pod->name);
}

static void on_removed(struct pod *pod)
{
    struct message answer = {0};
    struct message order = {ORDER_REMOVE_POD, .numbers = {pod->place.number}};
    bool has_flows = carrier_order(&order, &answer, false) == ORDER_DONE && answer.numbers[0];
    if (has_flows)
        pod_store_linger(pod);
    message_free(&answer);
}

enum order_outcome mirror_take_removal(struct message *order, struct message *answer)
{
    struct pod *pod = pod_store_ref_numbered((uint32_t)order->numbers[0]);
    if (pod) {
        pod_store_remove(pod->uid);
        answer->numbers[0] = pod->references > 1;
    }
    pod_unref(pod);
    return ORDER_DONE;
}

static void send_accepting(void)
{
    carrier_order(&(struct message){ORDER_ACCEPT, .numbers = {accepts_shared}}, NULL, false);
}

void mirror_set_accepting(bool accepting)
{
    for (struct pod *pod = NULL; accepting && !accepts_shared && (pod = pod_store_next(pod));)
        pod_renew_listeners(pod);
    accepts_shared = accepting;
    send_accepting();
}

enum order_outcome mirror_take_accepting(struct message *order, UNUSED struct message *answer)
{
    proxy_set_accepting(order->numbers[0]);
    return ORDER_DONE;
}

void mirror_replace_listeners(void)
{
    for (struct pod *pod = NULL; (pod = pod_store_next(pod));) {
        for (enum pod_listener kind = 0; kind <= LISTENER_SOCKS5; kind++) {
            int fd = pod_open_replacement(pod, kind);
            if (fd < 0)
                continue;
            /* A client that is ignored sends its SYN again, and one that was answered is accepted.
             */
            socket_ignore_new_clients(pod->listeners[kind]);
            close(pod->listeners[kind]);
            pod->listeners[kind] = fd;
            struct message order = {ORDER_REPLACE_LISTENER, .numbers = {pod->place.number, kind},
                                    .descriptors = descriptors_of(&fd, 1)};
            carrier_order(&order, NULL, false);
        }
    }
}

enum order_outcome mirror_take_listener(struct message *order, UNUSED struct message *answer)
{
    struct pod *pod = pod_store_ref_numbered((uint32_t)order->numbers[0]);
    if (!pod)
        return ORDER_DONE;
    int fd = descriptors_take(&order->descriptors, 1);
    bool is_taken = proxy_replace_listener(pod, (enum pod_listener)order->numbers[1], fd);
    if (!is_taken)
        close(fd);
    pod_unref(pod);
    return is_taken ? ORDER_DONE : ORDER_NO_ROOM;
}

void mirror_drain(void)
{
    bool any_ignores = false;
    for (struct pod *pod = NULL; (pod = pod_store_next(pod));) {
        any_ignores |= pod_ignore_new_clients(pod);
        pod_close_listeners(pod);
    }
    if (any_ignores)
        usleep(TCP_HANDSHAKE_GRACE_US);
    carrier_order(&(struct message){ORDER_DRAIN, .numbers = {lifecycle_deadline_ms()}}, NULL,
                  false);
}

enum order_outcome mirror_take_drain(struct message *order, UNUSED struct message *answer)
{
    proxy_drain(order->numbers[0]);
    return ORDER_DONE;
}

void mirror_follow_pods(void)
{
    static struct pod_observer observer = {.on_added = on_added, .on_removed = on_removed};
    ev_init(&resend, on_resend);
    pod_store_observe(&observer);
}

void mirror_send_pods(void)
{
    send_accepting();
    send_all();
}
