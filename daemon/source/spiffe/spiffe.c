/* Each API has one stream for the node and, but for the first, one for each workload:
 *
 *   Workload   the node's has every workload's identity
 *   Broker     the node's has the daemon's own identity, which the others are opened with
 *   Delegated  the node's has the bundles, which the others' answers only name
 *
 * When what the node's stream gives has changed, the others are opened anew. */
#include "source/spiffe/spiffe.h"

#include "identity/cert_store.h"
#include "settings/settings.h"
#include "source/spiffe/holder.h"

#define DELEGATED "/spire.api.agent.delegatedidentity.v1.DelegatedIdentity/"
#define DELEGATE_CURE "Register the daemon, and list its ID in the agent's authorized_delegates"

static LIST_HEAD(, holder) holders;
static struct holder *self; /* the daemon, before the broker; not among `holders` */
static struct grpc_channel *node_channel;
static struct grpc_channel *workload_channel;
static struct subscription node_stream;
static struct trouble node_trouble;
static struct bundles node_bundles;

/* A workload's own stream. */

static struct holder *holder_of(struct subscription *subscription)
{
    return CONTAINER_OF(subscription, struct holder, own);
}

static Spiffe__Pair *make_pair(struct arena *arena, const char *first, const char *second)
{
    Spiffe__Pair *pair = arena_message(arena, &spiffe__pair__descriptor);
    if (pair) {
        pair->first = (char *)first;
        pair->second = (char *)second;
    }
    return pair;
}

static const ProtobufCMessage *make_broker_request(struct subscription *subscription,
                                                   struct arena *arena)
{
    const struct subject *subject = &holder_of(subscription)->subject;
    Spiffe__BrokerRequest *request = arena_message(arena, &spiffe__broker_request__descriptor);
    Spiffe__Wrapper *wrapper = arena_message(arena, &spiffe__wrapper__descriptor);
    Spiffe__TypedPod *typed = arena_message(arena, &spiffe__typed_pod__descriptor);
    Spiffe__Pod *pod = arena_message(arena, &spiffe__pod__descriptor);
    if (!request || !wrapper || !typed || !pod)
        return NULL;
    request->workload = wrapper;
    wrapper->typed = typed;
    typed->type_url = "type.googleapis.com/spiffe.broker.KubernetesObjectReference";
    typed->pod = pod;
    pod->resource = make_pair(arena, "pods", "core");
    pod->place = make_pair(arena, subject->namespace, subject->name);
    pod->uid = (char *)subject->pod_uid;
    return &request->base;
}

static const ProtobufCMessage *make_delegated_request(struct subscription *subscription,
                                                      struct arena *arena)
{
    const struct subject *subject = &holder_of(subscription)->subject;
    const char *const selectors[][2] = {{"ns", subject->namespace},
                                        {"sa", subject->service_account},
                                        {"pod-name", subject->name},
                                        {"pod-uid", subject->pod_uid}};
    Spiffe__DelegatedRequest *request =
        arena_message(arena, &spiffe__delegated_request__descriptor);
    if (!request || !(request->selectors =
                          arena_allocate(arena, ARRAY_LENGTH(selectors), sizeof(Spiffe__Pair *))))
        return NULL;
    for (size_t i = 0; i < ARRAY_LENGTH(selectors); i++)
        if (*selectors[i][1])
            request->selectors[request->n_selectors++] = make_pair(
                arena, "k8s", arena_printf(arena, "%s:%s", selectors[i][0], selectors[i][1]));
    return &request->base;
}

/* True if the holder has another certificate now. */
static bool take_grant(struct holder *holder, const Spiffe__Grants *answer)
{
    const struct credential *credential = NULL;
    struct error error;
    enum grant_outcome outcome =
        spiffe_decode_grant(answer, holder->subject.identity, &credential, &error);
    return holder_take_grant(holder, outcome, credential, &error);
}

static void on_brokered(struct subscription *subscription, const void *answer)
{
    agent_log_trouble(NULL);
    take_grant(holder_of(subscription), answer);
}

static void on_delegated(struct subscription *subscription, const void *answer)
{
    struct holder *holder = holder_of(subscription);
    const struct credential *credential = NULL;
    struct error error;
    enum grant_outcome outcome = spiffe_decode_delegated(answer, holder->subject.identity,
                                                         &node_bundles, &credential, &error);
    holder_take_grant(holder, outcome, credential, &error);
}

static void on_own_trouble(struct subscription *subscription, const struct trouble *trouble)
{
    /* The node's stream goes to the same agent, and has said so if that is away. */
    if (trouble->kind == TROUBLE_UNREACHABLE && node_trouble.kind != TROUBLE_UNREACHABLE && self)
        agent_log_trouble(trouble);
    holder_take_trouble(holder_of(subscription), trouble);
}

static void subscribe(struct holder *holder)
{
    static const struct subscription_kind broker = {
        "/spiffe.broker.API/SubscribeToX509SVID",
        &spiffe__grants__descriptor,
        "Register the pod, and let the daemon's ID name Kubernetes objects to the broker",
        make_broker_request,
        on_brokered,
        on_own_trouble};
    static const struct subscription_kind delegated = {DELEGATED "SubscribeToX509SVIDs",
                                                       &spiffe__delegated_grants__descriptor,
                                                       DELEGATE_CURE,
                                                       make_delegated_request,
                                                       on_delegated,
                                                       on_own_trouble};
    subscription_start(&holder->own, workload_channel, self ? &broker : &delegated);
}

/* The node's stream. */

static void subscribe_all(void)
{
    struct holder *holder;
    LIST_FOREACH (holder, &holders, link)
        subscribe(holder);
}

static void end_node_trouble(void)
{
    if (node_trouble.kind != TROUBLE_NONE)
        agent_log_trouble(NULL);
    node_trouble = (struct trouble){0};
}

static void on_node_trouble(UNUSED struct subscription *subscription, const struct trouble *trouble)
{
    /* The Workload API's refusal is the withdrawal of whatever it gave. */
    bool withdraws = trouble->kind == TROUBLE_REFUSED && settings.issuer != ISSUER_DELEGATED_API;
    if (!withdraws)
        agent_log_trouble(trouble);
    node_trouble = *trouble;
    if (!withdraws || self)
        node_trouble.kind = TROUBLE_UNREACHABLE; /* so that no holder logs it again */
    if (self)
        holder_take_trouble(self, withdraws ? trouble : &node_trouble);
    struct holder *holder;
    LIST_FOREACH (holder, &holders, link)
        if (!holder->own.kind)
            holder_take_trouble(holder, &node_trouble);
}

static void on_node_grants(UNUSED struct subscription *subscription, const void *answer)
{
    end_node_trouble();
    if (self) {
        if (take_grant(self, answer))
            subscribe_all();
        return;
    }
    struct holder *holder;
    LIST_FOREACH (holder, &holders, link)
        take_grant(holder, answer);
}

static void on_node_bundles(UNUSED struct subscription *subscription, const void *answer)
{
    struct bundles fresh = {0};
    struct error error;
    end_node_trouble();
    if (!spiffe_decode_bundles(answer, &node_bundles, &fresh, &error))
        LOG_FIELDS(LOG_WARN, LOG_IDENTITY, "a bundle from the SPIFFE agent was ignored",
                   LOG_TEXT("error", error.text));
    bool is_new = !bundles_equal(&fresh, &node_bundles);
    bundles_free(&node_bundles);
    node_bundles = fresh;
    if (is_new)
        subscribe_all();
}

static void open_node_stream(void)
{
    static const struct subscription_kind grants = {
        "/SpiffeWorkloadAPI/FetchX509SVID",
        &spiffe__grants__descriptor,
        "Register this ID, with selectors that fit the daemon, such as unix:user:hboned",
        NULL,
        on_node_grants,
        on_node_trouble};
    static const struct subscription_kind bundles = {DELEGATED "SubscribeToX509Bundles",
                                                     &spiffe__node_bundles__descriptor,
                                                     DELEGATE_CURE,
                                                     NULL,
                                                     on_node_bundles,
                                                     on_node_trouble};
    subscription_start(&node_stream, node_channel,
                       settings.issuer == ISSUER_DELEGATED_API ? &bundles : &grants);
}

/* The issuer. */

static struct holder *find(const char *key)
{
    struct holder *holder = LIST_FIRST(&holders);
    while (holder && strcmp(holder->subject.key, key) != 0)
        holder = LIST_NEXT(holder, link);
    return holder;
}

static void forget(const char *key)
{
    struct holder *holder = find(key);
    if (holder) {
        LIST_REMOVE(holder, link);
        holder_free(holder);
    } else {
        cert_store_remove(key);
    }
}

static void want(const struct subject *subject)
{
    struct holder *holder = find(subject->key);
    if (holder && holder->subject.identity == subject->identity)
        return;
    if (holder)
        forget(subject->key);
    if (!(holder = holder_new(subject))) {
        cert_store_set_failed(subject->key, "out of memory",
                              "Give the daemon more memory, and restart it");
        return;
    }
    LIST_INSERT_HEAD(&holders, holder, link);
    if (settings.issuer == ISSUER_WORKLOAD_API)
        open_node_stream(); /* for an answer: the last one's keys were not kept */
    else if (self ? self->credential != NULL : node_bundles.count > 0)
        subscribe(holder);
    else if (node_trouble.kind != TROUBLE_NONE)
        holder_take_trouble(holder, &node_trouble);
}

const struct issuer spiffe_issuer = {want, forget};

/* The channels. */

static const struct credential *own_credential(void)
{
    return self->credential ? credential_ref(self->credential) : NULL;
}

/* The node's, and then the broker's if there is one. Returns their number. */
static size_t list_channels(struct grpc_options out[2])
{
    struct grpc_options common = {.never_pings = true, .log_target = LOG_IDENTITY};
    bool is_delegated = settings.issuer == ISSUER_DELEGATED_API;
    out[0] = out[1] = common;
    out[0].setting = is_delegated ? "spireAdminSocket (SPIRE_ADMIN_ENDPOINT_SOCKET)"
                                  : "spiffeSocket (SPIFFE_ENDPOINT_SOCKET)";
    out[0].address = is_delegated ? settings.spire_admin_socket : settings.spiffe_socket;
    out[1].setting = "spiffeBrokerSocket (SPIFFE_BROKER_SOCKET)";
    out[1].address = settings.broker_socket;
    out[1].server_identity = settings.broker_identity;
    out[1].own_credential = own_credential;
    return settings.issuer == ISSUER_BROKER_API ? 2 : 1;
}

bool spiffe_check_settings(const char *addresses[3], struct error *error)
{
    struct grpc_options options[2];
    size_t count = list_channels(options);
    for (size_t i = 0; i < count; i++)
        if (!grpc_address_is_valid(options[i].setting, addresses[i] = options[i].address, error))
            return false;
    addresses[count] = NULL;
    return true;
}

/* The header shows the agent that no confused program is making the call on another's behalf. */
static struct grpc_channel *open_channel(struct grpc_options *options, const char *header,
                                         struct error *error)
{
    if (header && !(options->extra_headers = json_pack("{ss}", header, "true"))) {
        error_set(error, "out of memory");
        return NULL;
    }
    return grpc_channel_new(options, error);
}

bool spiffe_start(struct error *error)
{
    struct grpc_options options[2];
    bool has_broker = list_channels(options) == 2;
    node_channel = open_channel(
        &options[0], settings.issuer == ISSUER_DELEGATED_API ? NULL : "workload.spiffe.io", error);
    workload_channel = node_channel && has_broker
                           ? open_channel(&options[1], "broker.spiffe.io", error)
                           : node_channel;
    if (!workload_channel)
        return false;
    if (has_broker &&
        !(self = holder_new(&(struct subject){"hboned", settings.own_identity, "", "", "", ""})))
        return error_set(error, "out of memory");
    if (settings.issuer != ISSUER_WORKLOAD_API)
        open_node_stream();
    return true;
}
