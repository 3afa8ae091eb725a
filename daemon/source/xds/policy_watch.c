#include "source/xds/policy_watch.h"

#include "base/clock.h"
#include "io/worker.h"
#include "log/log.h"
#include "mesh/authz/missing_policy.h"
#include "mesh/mesh_change.h"

enum {
    LOOK_INTERVAL_MS = 250 /* after a change, and while a policy is awaited */
};

static ev_timer next_look;
static int64_t last_look_ms;

static void warn_of(const struct mesh *mesh, const struct workload *workload, const char *key)
{
    struct error text;
    missing_policy_describe(mesh, key, &text);
    LOG_FIELDS(LOG_WARN, LOG_AUTHZ, "a listed policy is overdue",
               LOG_TEXT("workload", workload->record.key), LOG_TEXT("policy", key),
               LOG_TEXT("error", text.text));
}

static bool has_just_passed(int64_t moment_ms, int64_t now_ms)
{
    return last_look_ms < moment_ms && moment_ms <= now_ms;
}

static void on_look(UNUSED struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    int64_t now_ms = clock_monotonic_ms();
    int64_t next_ms = INT64_MAX;
    bool verdicts_change = false;
    const struct mesh *mesh = mesh_lock();
    const struct workload *workload;
    for (size_t at = 0; (workload = mesh_next_local(mesh, &at));) {
        for (size_t i = 0; i < workload->policy_count; i++) {
            const struct listed_policy *listed = &workload->policies[i];
            int64_t due_ms = policy_due_ms(mesh, listed);
            if (due_ms <= last_look_ms || !policy_is_missing(mesh, listed))
                continue;
            if (due_ms > now_ms)
                next_ms = MIN(next_ms, due_ms);
            else
                warn_of(mesh, workload, listed->key);
            verdicts_change |=
                due_ms <= now_ms || has_just_passed(policy_grace_ends_ms(mesh, listed), now_ms);
        }
    }
    mesh_unlock();
    last_look_ms = now_ms;
    if (next_ms != INT64_MAX)
        worker_start_timer(timer, MIN(next_ms - now_ms, LOOK_INTERVAL_MS));
    if (verdicts_change)
        mesh_announce_overdue_policy();
}

void policy_watch_note_change(void)
{
    if (ev_is_active(&next_look) || ev_is_pending(&next_look))
        return;
    ev_init(&next_look, on_look);
    worker_start_timer(&next_look, LOOK_INTERVAL_MS);
}
