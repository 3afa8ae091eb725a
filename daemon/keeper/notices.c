#include "keeper/notices.h"

#include "admin/report.h"
#include "io/worker.h"
#include "process/lifecycle.h"

#include <stdatomic.h>

static atomic_uint posted; /* a bit for each kind */
static struct ev_loop *control_loop;
static ev_async doorbell;

static void on_doorbell(UNUSED struct ev_loop *loop, UNUSED ev_async *watcher, UNUSED int events)
{
    unsigned kinds = atomic_exchange(&posted, 0);
    if (kinds & 1U << REQUEST_STOP)
        lifecycle_enter(LIFECYCLE_STOPPING);
    if (kinds & 1U << REQUEST_DRAINED && lifecycle_stage() == LIFECYCLE_DRAINING)
        lifecycle_enter(LIFECYCLE_DRAINED);
    if (kinds & 1U << REQUEST_REPORT)
        report_send();
}

void notices_start(void)
{
    control_loop = worker_loop();
    ev_async_init(&doorbell, on_doorbell);
    ev_async_start(control_loop, &doorbell);
}

void notices_post(enum request_kind kind)
{
    atomic_fetch_or(&posted, 1U << kind);
    ev_async_send(control_loop, &doorbell);
}
