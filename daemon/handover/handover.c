#include "base/clock.h"
#include "base/file.h"
#include "handover/internal.h"
#include "log/log.h"
#include "mesh/mesh.h"
#include "mirror/mirror.h"
#include "settings/settings.h"
#include "source/sources.h"

#include <unistd.h>

#define HOST_FOLDER "/run/hboned"

const char *handover_path;

bool handover_is_enabled(void)
{
    return settings.handover_enabled &&
           (settings.handover_socket[0] ||
            (sources.has_file ? access(HOST_FOLDER, F_OK) == 0 : sources.pods == PODS_FROM_ZDS));
}

enum cert_state handover_find_credential(const struct pod *pod, const struct credential **out)
{
    const struct workload *workload =
        workload_ref(mesh_find_local(mesh_lock(), pod->name, pod->namespace, pod->service_account));
    mesh_unlock();
    enum cert_state state = CERT_AVAILABLE;
    if (workload && !pod->is_self)
        state = cert_store_get(pod_certificate_key(pod, workload), clock_wall_ms(), out,
                               &(struct error){0});
    workload_unref(workload);
    return state;
}

static const char *choose_path(void)
{
    static struct arena arena;
    if (settings.handover_socket[0] || sources.has_file)
        return settings.handover_socket[0] ? settings.handover_socket
                                           : HOST_FOLDER "/handover.sock";
    /* Istio's chart mounts the folder of the ZDS socket from the node. */
    return file_beside(settings.zds_socket, "hboned-handover.sock", &arena);
}

static void on_stage(enum lifecycle_stage stage)
{
    if (stage == LIFECYCLE_STOPPING)
        successor_withdraw();
    if (stage == LIFECYCLE_STOPPING || stage == LIFECYCLE_DRAINED)
        predecessor_move_on();
}

bool handover_start(struct error *error)
{
    static struct lifecycle_observer observer = {.on_stage = on_stage};
    lifecycle_observe(&observer);
    if (!handover_is_enabled())
        return !replacement_is_pending() ||
               error_set(error,
                         "--replace needs hand-over: set handoverSocket, or make " HOST_FOLDER);
    handover_path = choose_path();
    if (!*handover_path)
        return error_set(error, "out of memory");
    if (successor_start(error))
        return true;
    if (replacement_is_pending())
        return error_prefix(error, meeting_found_nobody() ? "there is no daemon to replace"
                                                          : "cannot replace the running daemon");
    if (!meeting_found_nobody())
        LOG_FIELDS(LOG_WARN, LOG_HANDOVER, "cannot follow the running daemon; its flows will drain",
                   LOG_TEXT("error", error->text));
    mirror_set_accepting(true);
    predecessor_listen();
    return true;
}
