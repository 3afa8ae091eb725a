#include "source/spiffe/holder.h"

#include "base/name.h"
#include "identity/cert_store.h"
#include "settings/settings.h"

void agent_log_trouble(const struct trouble *trouble)
{
    static struct error last;
    if (trouble && strcmp(trouble->cause.text, last.text) != 0)
        LOG_FIELDS(LOG_WARN, LOG_IDENTITY, "the SPIFFE agent does not serve us",
                   LOG_TEXT("error", trouble->cause.text), LOG_TEXT("cure", trouble->cure));
    else if (!trouble && last.text[0])
        LOG(LOG_INFO, LOG_IDENTITY, "the SPIFFE agent serves us again");
    error_set(&last, "%s", trouble ? trouble->cause.text : "");
}

static void publish_trouble(struct holder *holder)
{
    const struct trouble *trouble = &holder->trouble;
    const char *key = holder->subject.key;
    bool withdraws = trouble->kind == TROUBLE_REFUSED;
    if (trouble->kind != TROUBLE_UNREACHABLE)
        LOG_FIELDS(LOG_WARN, LOG_IDENTITY,
                   !holder->credential ? "certificate fetch failed"
                   : withdraws         ? "identity withdrawn"
                                       : "certificate renewal failed; the old one stays in use",
                   LOG_TEXT("workload", key), LOG_TEXT("identity", holder->subject.identity),
                   LOG_TEXT("error", trouble->cause.text), LOG_TEXT("cure", trouble->cure));
    (withdraws ? cert_store_withdraw : cert_store_set_failed)(key, trouble->cause.text,
                                                              trouble->cure);
    if (withdraws) {
        credential_unref(holder->credential);
        holder->credential = NULL;
    }
}

void holder_take_trouble(struct holder *holder, const struct trouble *trouble)
{
    if (trouble->kind == holder->trouble.kind &&
        strcmp(trouble->cause.text, holder->trouble.cause.text) == 0)
        return;
    holder->trouble = *trouble;
    if (!ev_is_active(&holder->patience))
        publish_trouble(holder);
}

static void on_patience_spent(UNUSED struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    struct holder *holder = CONTAINER_OF(timer, struct holder, patience);
    if (holder->trouble.kind == TROUBLE_NONE)
        holder->trouble = (struct trouble){TROUBLE_PASSING,
                                           "Read the agent's log",
                                           {"the agent did not answer within spireTimeout"}};
    publish_trouble(holder);
}

bool holder_take_grant(struct holder *holder, enum grant_outcome outcome,
                       const struct credential *credential, const struct error *error)
{
    if (outcome != GRANT_FOUND) {
        struct trouble trouble =
            outcome == GRANT_MALFORMED
                ? trouble_of_malformed(error->text)
                : (struct trouble){TROUBLE_REFUSED,
                                   "Register this ID, with selectors that fit the workload",
                                   *error};
        holder_take_trouble(holder, &trouble);
        return false;
    }
    bool is_new = !holder->credential || !credential_equal(holder->credential, credential);
    if (is_new)
        LOG_FIELDS(holder->trouble.kind != TROUBLE_NONE ? LOG_INFO : LOG_DEBUG, LOG_IDENTITY,
                   "certificate in use", LOG_TEXT("workload", holder->subject.key),
                   LOG_TEXT("identity", credential_identity(credential)));
    if (is_new || holder->trouble.kind != TROUBLE_NONE)
        cert_store_put(holder->subject.key, credential);
    credential_unref(is_new ? holder->credential : credential);
    if (is_new)
        holder->credential = credential;
    holder->trouble = (struct trouble){0};
    ev_timer_stop(worker_loop(), &holder->patience);
    return is_new;
}

static void release(struct holder *holder)
{
    const struct subject *subject = &holder->subject;
    const char *names[] = {subject->key,       subject->identity,        subject->name,
                           subject->namespace, subject->service_account, subject->pod_uid};
    for (size_t i = 0; i < ARRAY_LENGTH(names); i++)
        name_unref(names[i]);
    free(holder);
}

struct holder *holder_new(const struct subject *subject)
{
    struct holder *holder = calloc(1, sizeof *holder);
    if (!holder)
        return NULL;
    struct subject *own = &holder->subject;
    if (!(own->key = name_intern(subject->key)) ||
        !(own->identity = name_intern(subject->identity)) ||
        !(own->name = name_intern(subject->name)) ||
        !(own->namespace = name_intern(subject->namespace)) ||
        !(own->service_account = name_intern(subject->service_account)) ||
        !(own->pod_uid = name_intern(subject->pod_uid)) || !cert_store_set_pending(own->key)) {
        release(holder);
        return NULL;
    }
    ev_init(&holder->patience, on_patience_spent);
    worker_start_timer(&holder->patience, settings.spire_timeout_ms);
    return holder;
}

void holder_free(struct holder *holder)
{
    subscription_stop(&holder->own);
    ev_timer_stop(worker_loop(), &holder->patience);
    cert_store_remove(holder->subject.key);
    credential_unref(holder->credential);
    release(holder);
}
