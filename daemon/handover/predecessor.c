/* Lends listeners to successors and, when told to stop, moves the flows to one of them. */
#include "base/file.h"
#include "handover/internal.h"
#include "io/acceptor.h"
#include "log/log.h"
#include "mirror/mirror.h"
#include "pod/pod_store.h"
#include "process/service_manager.h"
#include "source/zds/zds.h"
#include "telemetry/counters.h"

#include <sys/stat.h>
#include <unistd.h>

enum {
    MOST_SUCCESSORS = 4,
    PATH_POLL_MS = 1000,
    PATIENCE_MS = 2000, /* short, since a parcel is held meanwhile */
};

/* A successor only ever moves down this list. */
enum peer_state {
    PEER_CONNECTED, /* it may only be looking whether anyone listens */
    PEER_GREETED,
    PEER_FOLLOWING, /* we have agreed, and it borrows listeners */
    PEER_READY,
};

struct successor {
    struct link link;
    enum peer_state state;
    bool is_released; /* it has been told that we accept no more */
    struct agreement agreement;
    pid_t pid;
    LIST_ENTRY(successor) listed; /* newest first */
};

static struct acceptor acceptor;
static ino_t listener_inode;
static ev_timer path_poll;
static LIST_HEAD(, successor) successors;
static unsigned successor_count;
static struct successor *heir; /* the one that flows are moving to, or NULL */

static ino_t inode_at_path(void)
{
    struct stat status;
    return stat(handover_path, &status) == 0 ? status.st_ino : 0;
}

/* A newer daemon takes the path by renaming its own socket over it. */
static bool has_path(void)
{
    return listener_inode != 0 && listener_inode == inode_at_path();
}

/* A successor that cannot follow us takes the path. If it then goes, the next one must find us. */
static void on_path_poll(UNUSED struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    if (lifecycle_stage() > LIFECYCLE_SERVING || has_path())
        return;
    struct error ignored;
    int fd = meeting_connect(handover_path, &ignored);
    if (fd < 0 && meeting_found_nobody()) {
        predecessor_listen();
        zds_redial();
        return;
    }
    file_close(fd);
    worker_start_timer(timer, PATH_POLL_MS);
}

static void enter(struct successor *successor, enum peer_state state)
{
    assert(state >= successor->state);
    successor->state = state;
}

static void drop(struct successor *successor)
{
    link_close(&successor->link);
    LIST_REMOVE(successor, listed);
    successor_count--;
    lifecycle_count_peer(-1);
    free(successor);
}

static void release(struct successor *successor)
{
    if (successor->is_released || successor->state < PEER_FOLLOWING)
        return;
    successor->is_released = true;
    link_send(&successor->link, &MESSAGE_OF(STOPPING), NULL);
}

/* The heir is the node's daemon from now on, whether or not we were told to stop. */
static void abdicate(void)
{
    if (lifecycle_stage() > LIFECYCLE_SERVING)
        return;
    char state[32];
    snprintf(state, sizeof state, "MAINPID=%d", heir->pid);
    service_notify(state);
    service_stop_notifying();
    lifecycle_enter(LIFECYCLE_STOPPING);
}

static void begin_move(struct successor *successor)
{
    heir = successor;
    move_begin(&successor->link, &successor->agreement, abdicate);
    mirror_set_accepting(false);
    release(successor);
}

void predecessor_move_on(void)
{
    if (heir)
        return;
    struct successor *successor = LIST_FIRST(&successors);
    while (successor && successor->state != PEER_READY)
        successor = LIST_NEXT(successor, listed);
    if (successor) {
        begin_move(successor);
        return;
    }
    lifecycle_enter(lifecycle_stage() == LIFECYCLE_DRAINED ? LIFECYCLE_ENDED : LIFECYCLE_DRAINING);
    /* One that is not ready holds our listeners, and is still better than nobody. */
    LIST_FOREACH (successor, &successors, listed)
        release(successor);
}

static void lose_heir(void)
{
    bool is_complete = move_end();
    /* One that was only frozen comes back for the rest. */
    if (!is_complete)
        lifecycle_postpone_deadline();
    if (!has_path())
        abdicate(); /* we were frozen for so long that it gave up on us */
    drop(heir);
    heir = NULL;
    /* The others will find it at the path. If it was only slow, it comes back for the rest. */
    while (is_complete && !LIST_EMPTY(&successors))
        drop(LIST_FIRST(&successors));
    if (lifecycle_stage() > LIFECYCLE_SERVING)
        predecessor_move_on();
    else
        mirror_set_accepting(true);
}

static void on_lost(struct link *link)
{
    struct successor *successor = CONTAINER_OF(link, struct successor, link);
    enum peer_state state = successor->state;
    if (successor == heir) {
        lose_heir();
    } else {
        LOG_FIELDS(state > PEER_CONNECTED ? LOG_WARN : LOG_DEBUG, LOG_HANDOVER, "successor gone",
                   LOG_NUMBER("flows_moved", 0), LOG_TEXT("error", link->failure.text));
        drop(successor);
    }
    if (state >= PEER_FOLLOWING && lifecycle_stage() == LIFECYCLE_SERVING && !heir)
        zds_redial(); /* istio-cni sends new pods to its latest connection only */
    ev_set_cb(&path_poll, on_path_poll);
    worker_start_timer(&path_poll, PATH_POLL_MS);
}

static struct pod *find_pod(const struct successor *successor, struct letter *letter)
{
    const HandoverPod *wanted = letter->message->pod;
    if (!wanted)
        return NULL;
    struct pod_spec spec = {
        .uid = wanted->uid,
        .name = wanted->name,
        .namespace = wanted->namespace_name,
        .service_account = wanted->service_account,
        .certificate_key = wanted->certificate_key[0] ? wanted->certificate_key : NULL,
        .namespace_fd = descriptors_take(&letter->descriptors, wanted->namespace_number),
        .is_self = wanted->is_self,
    };
    /* istio-cni tells only the newest daemon of a new pod, and we are still the one that serves.
     * A pod from the successor's config file has no record or certificate here. */
    struct error error;
    if (spec.namespace_fd >= 0 && !spec.certificate_key && !pod_store_enrol(&spec, &error))
        LOG_FIELDS(LOG_WARN, LOG_HANDOVER, "cannot serve the successor's pod",
                   LOG_TEXT("uid", spec.uid), LOG_TEXT("error", error.text));
    struct pod *pod = pod_store_find(spec.uid);
    bool same = pod && pod_matches(pod, &spec) &&
                (spec.namespace_fd >= 0 || successor->agreement.same_namespace);
    file_close(spec.namespace_fd);
    return same ? pod : NULL;
}

static bool lend(struct successor *successor, struct letter *letter)
{
    struct pod *pod = find_pod(successor, letter);
    if (pod)
        pod->shares_listeners = true;
    HandoverCertificate certificate = HANDOVER_CERTIFICATE__INIT;
    const struct credential *credential = NULL;
    if (pod && handover_find_credential(pod, &credential) == CERT_AVAILABLE && credential)
        certificate.expiry_ms = credential_expiry_ms(credential);
    credential_unref(credential);
    struct descriptors descriptors = {0};
    uint32_t numbers[LISTENER_COUNT];
    HandoverMessage message = MESSAGE_OF(LEND);
    message.listener_numbers = numbers;
    message.certificate = &certificate;
    for (size_t i = 0; pod && i < LISTENER_COUNT; i++)
        numbers[message.n_listener_numbers++] = descriptors_add(&descriptors, pod->listeners[i]);
    link_send(&successor->link, &message, &descriptors);
    descriptors_forget(&descriptors);
    /* The pod may go at any time, and its listeners with it. */
    return link_is_flushed(&successor->link) ||
           error_set(&successor->link.failure, "the other process does not read");
}

static bool greet(struct successor *successor, const HandoverMessage *message)
{
    enter(successor, PEER_GREETED);
    if (!meeting_greet(&successor->link) ||
        !meeting_agree(&successor->link, message, &successor->agreement))
        return false;
    enter(successor, PEER_FOLLOWING);
    LOG_FIELDS(LOG_INFO, LOG_HANDOVER, "successor connected",
               LOG_TEXT("version", message->hello->version),
               LOG_NUMBER("format", successor->agreement.format));
    if (lifecycle_stage() > LIFECYCLE_SERVING && !heir)
        release(successor);
    return true;
}

static bool on_message(struct link *link, struct letter *letter)
{
    struct successor *successor = CONTAINER_OF(link, struct successor, link);
    const HandoverMessage *message = letter->message;
    if (successor == heir)
        return move_on_message(message);
    if (successor->state == PEER_CONNECTED)
        return greet(successor, message);
    if (message->kind == HANDOVER_MESSAGE__KIND__BORROW && !successor->is_released)
        return lend(successor, letter);
    if (message->kind == HANDOVER_MESSAGE__KIND__READY) {
        enter(successor, PEER_READY);
        LOG(LOG_INFO, LOG_HANDOVER, "successor ready");
        if (!heir && (lifecycle_stage() > LIFECYCLE_SERVING || message->replace))
            begin_move(successor);
    }
    return true;
}

static void log_refusal(const char *cause)
{
    LOG_FIELDS(LOG_WARN, LOG_HANDOVER, "successor refused", LOG_TEXT("error", cause));
}

static void on_paused(UNUSED struct acceptor *paused, int failure)
{
    log_refusal(strerror(failure));
}

static void on_connection(UNUSED struct acceptor *taker, int fd, UNUSED const struct address *peer)
{
    struct error error = {"too many successors, or no memory"};
    pid_t pid = 0;
    struct successor *successor =
        meeting_check_user(fd, &pid, &error) && successor_count < MOST_SUCCESSORS
            ? malloc(sizeof *successor)
            : NULL;
    if (!successor) {
        log_refusal(error.text);
        close(fd);
        acceptor_pause(&acceptor); /* bounds the log */
        return;
    }
    *successor =
        (struct successor){.link = {on_message, on_lost, .patience_ms = PATIENCE_MS}, .pid = pid};
    link_open(&successor->link, fd);
    LIST_INSERT_HEAD(&successors, successor, listed);
    successor_count++;
    lifecycle_count_peer(1);
}

void predecessor_listen(void)
{
    if (has_path())
        return;
    acceptor_stop(&acceptor);
    if (listener_inode != 0)
        close(acceptor.listener.fd);
    struct error error;
    int fd = meeting_listen(handover_path, &error);
    counters[COUNTER_HANDOVER_AVAILABLE] = fd >= 0;
    listener_inode = fd >= 0 ? inode_at_path() : 0;
    if (fd < 0)
        LOG_FIELDS(LOG_WARN, LOG_HANDOVER,
                   "no hand-over: an upgrade will drain connections instead",
                   LOG_TEXT("error", error.text));
    acceptor = (struct acceptor){.on_accepted = on_connection, .on_paused = on_paused};
    acceptor_start(&acceptor, fd);
}
