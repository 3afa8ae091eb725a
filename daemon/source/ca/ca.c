#include "source/ca/ca.h"

#include "base/clock.h"
#include "base/dice.h"
#include "base/name.h"
#include "grpc/roots.h"
#include "identity/cert_store.h"
#include "io/file_watch.h"
#include "io/worker.h"
#include "log/log.h"
#include "mesh/mesh.h"
#include "settings/settings.h"
#include "source/ca/ca_call.h"
#include "source/ca/ca_schedule.h"
#include "source/ca/kept_credential.h"
#include "source/istiod.h"

enum {
    MOST_CALLS = 8,
    /* The timer counts monotonic time, so a step of the wall clock is noticed within this. */
    LONGEST_SLEEP_MS = 5000,
    /* Failures after which an identity with no workload and no valid certificate is forgotten. */
    ORPHAN_FAILURES = 8,
};

/* Most urgent first. */
enum urgency {
    URGENCY_AWAITED, /* by a connection */
    URGENCY_PREFETCH,
    URGENCY_RENEWAL,
    URGENCY_NONE, /* only workloads without HBONE have the identity */
};

/* An identity of this node. There are a few hundred at most, so a list will do. */
struct holder {
    struct ca_call call; /* its identity is a name, and ours */
    enum urgency urgency;
    size_t workloads;
    unsigned failures;             /* in a row */
    int64_t expiry_ms;             /* of the certificate in the store, or 0 */
    int64_t due_ms;                /* by the wall clock: the renewal, or the start of `held` */
    int64_t retry_ms;              /* by the monotonic clock: no call before it */
    const struct credential *held; /* fetched, and not valid yet */
    TAILQ_ENTRY(holder) link;
};

struct demand {
    struct task task;
    const char *identity;
};

static TAILQ_HEAD(, holder) holders = TAILQ_HEAD_INITIALIZER(holders);
static struct grpc_channel *channel;
static enum ca_role role;
static unsigned calls;
static ev_timer timer;
static struct grpc_roots roots;
static struct file_watch *roots_watch;

static void forget(struct holder *holder)
{
    LOG_FIELDS(LOG_DEBUG, LOG_IDENTITY, "certificate dropped",
               LOG_TEXT("identity", holder->call.identity));
    calls -= holder->call.running != NULL;
    ca_call_cancel(&holder->call);
    cert_store_remove(holder->call.identity);
    TAILQ_REMOVE(&holders, holder, link);
    credential_unref(holder->held);
    name_unref(holder->call.identity);
    free(holder);
}

static void fail(struct holder *holder, const char *cause)
{
    int64_t wall_ms = clock_wall_ms();
    int64_t delay_ms =
        ca_retry_delay_ms(++holder->failures, holder->expiry_ms, wall_ms, dice_roll());
    holder->retry_ms = clock_monotonic_ms() + delay_ms;
    holder->due_ms = 0;
    LOG_FIELDS(LOG_WARN, LOG_IDENTITY,
               holder->expiry_ms > wall_ms ? "certificate renewal failed; the old one stays in use"
                                           : "certificate fetch failed",
               LOG_TEXT("identity", holder->call.identity), LOG_TEXT("error", cause),
               LOG_NUMBER("retry_ms", delay_ms));
    cert_store_set_failed(
        holder->call.identity, cause,
        role == CA_FOR_FILE
            ? "Check caAddress. If the token and the certificate have both expired, put a new "
              "token in authToken's file"
            : "Check CA_ADDRESS and the token, and that istiod trusts this proxy's account");
}

static struct cert_times times_of(const struct credential *credential)
{
    return (struct cert_times){credential_start_ms(credential), credential_expiry_ms(credential)};
}

static void install(struct holder *holder, const struct credential *credential)
{
    if (!cert_store_put(holder->call.identity, credential)) {
        fail(holder, "out of memory");
        return;
    }
    int64_t wall_ms = clock_wall_ms();
    holder->urgency = URGENCY_RENEWAL;
    holder->failures = 0;
    holder->expiry_ms = credential_expiry_ms(credential);
    holder->due_ms = ca_renew_at_ms(times_of(credential), wall_ms, dice_roll());
    LOG_FIELDS(LOG_DEBUG, LOG_IDENTITY, "certificate in use",
               LOG_TEXT("identity", holder->call.identity),
               LOG_NUMBER("renew_in_ms", holder->due_ms - wall_ms));
}

static void consider(struct holder *holder, const struct credential *credential)
{
    switch (ca_judge(times_of(credential), holder->expiry_ms, clock_wall_ms())) {
    case CA_USE:
        install(holder, credential);
        break;
    case CA_HOLD:
        holder->held = credential_ref(credential);
        holder->due_ms = credential_start_ms(credential);
        LOG_FIELDS(LOG_WARN, LOG_IDENTITY,
                   "the new certificate is not valid yet, and waits; compare the CA's clock",
                   LOG_TEXT("identity", holder->call.identity));
        break;
    case CA_REFUSE:
        fail(holder, "the new certificate is not valid now; compare the CA's clock with ours");
        break;
    }
}

static void on_call_done(struct ca_call *call, const struct credential *credential,
                         const struct error *error)
{
    struct holder *holder = CONTAINER_OF(call, struct holder, call);
    calls--;
    struct error cause;
    if (credential && !kept_credential_store(credential, &cause))
        LOG_FIELDS(LOG_WARN, LOG_IDENTITY, "the certificate will not outlast a restart",
                   LOG_TEXT("error", cause.text));
    if (credential)
        consider(holder, credential);
    else
        fail(holder, error->text);
    /* A connection can ask for an identity just as its last workload goes. */
    if (holder->workloads == 0 && holder->failures >= ORPHAN_FAILURES &&
        holder->expiry_ms <= clock_wall_ms())
        forget(holder);
    worker_start_timer(&timer, 0);
}

static void serve(struct holder *holder)
{
    const struct credential *held = holder->held;
    holder->held = NULL;
    if (held)
        install(holder, held);
    else if (ca_call_start(&holder->call, channel))
        calls++;
    else
        fail(holder, "out of memory");
    credential_unref(held);
}

/* The most urgent holder that is due. If there is none, `sleep_ms` tells when to look again. */
static struct holder *next_due(int64_t *sleep_ms)
{
    int64_t wall_ms = clock_wall_ms();
    int64_t now_ms = clock_monotonic_ms();
    struct holder *best = NULL;
    struct holder *holder;
    *sleep_ms = LONGEST_SLEEP_MS;
    TAILQ_FOREACH (holder, &holders, link) {
        if (holder->call.running || holder->urgency == URGENCY_NONE ||
            (calls == MOST_CALLS && !holder->held))
            continue;
        int64_t wait_ms = MAX(holder->due_ms - wall_ms, holder->retry_ms - now_ms);
        if (wait_ms > 0)
            *sleep_ms = MIN(*sleep_ms, wait_ms);
        else if (!best || holder->urgency < best->urgency)
            best = holder;
    }
    return best;
}

static void on_timer(UNUSED struct ev_loop *loop, UNUSED ev_timer *watcher, UNUSED int events)
{
    int64_t sleep_ms;
    struct holder *holder;
    while ((holder = next_due(&sleep_ms)))
        serve(holder);
    worker_start_timer(&timer, sleep_ms);
}

static struct holder *find(const char *identity)
{
    struct holder *holder = TAILQ_FIRST(&holders);
    while (holder && holder->call.identity != identity)
        holder = TAILQ_NEXT(holder, link);
    return holder;
}

static struct holder *find_or_add(const char *identity)
{
    struct holder *holder = find(identity);
    if (holder || !(holder = calloc(1, sizeof *holder)))
        return holder;
    holder->call = (struct ca_call){.done = on_call_done,
                                    .identity = name_ref(identity),
                                    .impersonates = role == CA_FOR_NODE,
                                    .takes_any_identity = role == CA_FOR_POD};
    holder->urgency = URGENCY_NONE;
    TAILQ_INSERT_TAIL(&holders, holder, link);
    return holder;
}

static void want(struct holder *holder, enum urgency urgency)
{
    if (holder->expiry_ms != 0 || holder->urgency <= urgency)
        return;
    holder->urgency = urgency;
    /* If this fails, the key is added with its certificate. */
    cert_store_set_pending(holder->call.identity);
    worker_start_timer(&timer, 0);
}

static void on_node_workload(const struct workload *before, const struct workload *after)
{
    struct holder *holder = after ? find_or_add(after->labels.identity) : NULL;
    if (holder) {
        holder->workloads++;
        if (after->hbone || after->traits->native_tunnel)
            want(holder, URGENCY_PREFETCH);
    }
    /* Workloads from before ca_start were never counted. */
    holder = before ? find(before->labels.identity) : NULL;
    if (!holder || holder->workloads == 0 || --holder->workloads > 0)
        return;
    /* An update of the identity's last workload is no reason to drop its certificate. */
    if (after && after->labels.identity == before->labels.identity) {
        holder->workloads = 1;
        return;
    }
    forget(holder);
    worker_start_timer(&timer, 0);
}

static void want_subject(const struct subject *subject)
{
    struct holder *holder = find_or_add(subject->identity);
    if (!holder) {
        cert_store_set_failed(subject->key, "out of memory",
                              "Give the daemon more memory, and restart it");
        return;
    }
    const struct credential *kept =
        holder->workloads++ == 0 ? kept_credential_load(subject->identity) : NULL;
    if (kept) {
        install(holder, kept);
        /* For a machine that is often restarted, and since the roots may have changed meanwhile. */
        holder->due_ms = 0;
        worker_start_timer(&timer, 0);
    }
    credential_unref(kept);
    want(holder, URGENCY_PREFETCH);
}

static void forget_subject(const char *key)
{
    struct holder *holder = TAILQ_FIRST(&holders);
    while (holder && strcmp(holder->call.identity, key) != 0)
        holder = TAILQ_NEXT(holder, link);
    if (holder && --holder->workloads == 0)
        forget(holder);
}

const struct issuer ca_issuer = {want_subject, forget_subject};

static void on_demand(struct task *task)
{
    struct demand *demand = CONTAINER_OF(task, struct demand, task);
    struct holder *holder = find_or_add(demand->identity);
    LOG_FIELDS(LOG_DEBUG, LOG_IDENTITY, "a connection waits for the certificate",
               LOG_TEXT("identity", demand->identity));
    if (holder)
        want(holder, URGENCY_AWAITED);
    else
        cert_store_remove(demand->identity); /* so that the next connection asks again */
    name_unref(demand->identity);
    free(demand);
}

/* From any thread. */
static bool ask(const char *identity)
{
    struct demand *demand = calloc(1, sizeof *demand);
    if (!demand || !(demand->identity = name_intern(identity))) {
        free(demand);
        return false;
    }
    demand->task.run = on_demand;
    worker_post(worker_control(), &demand->task);
    return true;
}

/* Peers are verified against the roots in the CA's answers. istiod rewrites its root file when
 * those change, and a root that it has withdrawn must not be trusted until the next renewal. */
static void on_roots_file_change(UNUSED void *context)
{
    bool changed = false;
    struct error ignored; /* the next call reports it */
    if (!grpc_roots_refresh(&roots, &changed, &ignored) || !changed)
        return;
    LOG(LOG_INFO, LOG_IDENTITY, "the CA's roots have changed; renewing every certificate");
    struct holder *holder;
    TAILQ_FOREACH (holder, &holders, link) {
        ca_call_cancel(&holder->call);
        credential_unref(holder->held);
        holder->held = NULL;
        holder->due_ms = holder->retry_ms = 0;
    }
    calls = 0;
    worker_start_timer(&timer, 0);
}

static void follow_roots_file(void)
{
    roots.source = settings.ca_root_ca;
    const char *path = grpc_roots_path(&roots);
    if (!path)
        return;
    struct error error;
    roots_watch = file_watch_new(&path, 1, on_roots_file_change, NULL, &error);
    if (roots_watch)
        grpc_roots_refresh(&roots, &(bool){false}, &error);
    else
        LOG_FIELDS(LOG_WARN, LOG_IDENTITY, "new roots will arrive only with routine renewals",
                   LOG_TEXT("error", error.text));
}

bool ca_start(enum ca_role given_role, struct error *error)
{
    static struct cert_observer source = {.on_demand = ask};
    static struct mesh_observer prefetcher = {.on_node_workload = on_node_workload};
    channel = istiod_channel_for_ca(error);
    if (!channel)
        return false;
    role = given_role;
    ev_init(&timer, on_timer);
    if (role != CA_FOR_FILE)
        cert_store_observe(&source);
    follow_roots_file();
    if (role == CA_FOR_NODE)
        mesh_observe(&prefetcher);
    return role != CA_FOR_FILE || !settings.identity_folder[0] ||
           kept_credential_open(settings.identity_folder, error);
}
