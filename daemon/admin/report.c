#include "admin/report.h"

#include "admin/http_server.h"
#include "base/reserve.h"
#include "identity/credential_audit.h"
#include "log/check.h"
#include "log/log.h"
#include "process/carrier.h"
#include "process/confinement.h"
#include "process/lifecycle.h"
#include "process/open_descriptors.h"
#include "process/readiness.h"
#include "process/refused_calls.h"
#include "source/file/config_source.h"
#include "source/file/warden_link.h"
#include "json/json_text.h"

struct report report;

struct process_counts process_counts(void)
{
    return (struct process_counts){open_descriptors_count(), log_dropped_lines(),
                                   refused_calls_total(), check_failures, reserve_used_bytes()};
}

static void copy_report(struct codec *codec, const struct report *copy)
{
    CODEC_VALUE(codec, copy->is_ready);
    codec_text(codec, &copy->readiness);
    codec_text(codec, &copy->settings);
    codec_text(codec, &copy->capture_fault);
    CODEC_VALUE(codec, copy->capabilities);
    CODEC_VALUE(codec, copy->carrier_deaths);
    CODEC_VALUE(codec, copy->process);
    CODEC_VALUE(codec, copy->counters);
    for (size_t i = 0; i < XDS_TERMINATION_COUNT; i++) {
        codec_text(codec, &copy->xds.terminations[i].reason);
        CODEC_VALUE(codec, copy->xds.terminations[i].count);
    }
    for (size_t i = 0; i < XDS_SUBSCRIPTION_COUNT; i++) {
        codec_text(codec, &copy->xds.received[i].url);
        CODEC_VALUE(codec, copy->xds.received[i].messages);
        CODEC_VALUE(codec, copy->xds.received[i].bytes);
    }
    CODEC_VALUE(codec, copy->zds);
    CODEC_LIST(codec, copy->pending_pods, copy->pending_pod_count);
    for (size_t i = 0; i < copy->pending_pod_count; i++) {
        codec_text(codec, &copy->pending_pods[i].uid);
        codec_text(codec, &copy->pending_pods[i].name);
        codec_text(codec, &copy->pending_pods[i].namespace);
        codec_text(codec, &copy->pending_pods[i].service_account);
    }
    CODEC_LIST(codec, copy->key_faults, copy->key_fault_count);
    for (size_t i = 0; i < copy->key_fault_count; i++) {
        codec_text(codec, &copy->key_faults[i].key);
        codec_text(codec, &copy->key_faults[i].text);
    }
}

static bool describe_readiness(struct buffer *out)
{
    /* All endpoints stay up, so that a drain can be watched. */
    bool draining = lifecycle_stage() >= LIFECYCLE_DRAINING;
    bool ready = !draining && readiness_is_ready();
    buffer_append_text(out, ready      ? "ready"
                            : draining ? "not ready, draining"
                                       : "not ready, pending: ");
    if (!draining)
        readiness_describe(out);
    return ready;
}

static void add_pending_pod(void *list, const struct pod_spec *pod)
{
    buffer_append(list, pod, sizeof *pod);
}

static void list_key_faults(struct buffer *list, struct arena *arena)
{
    const struct config_file *file = config_source_file();
    for (size_t i = 0; file && i < file->workload_count; i++) {
        const struct local_workload *workload = &file->workloads[i];
        struct error error;
        if (!workload->key_path || key_file_audit(workload->key_path, &error))
            continue;
        struct key_fault fault = {workload->uid, arena_printf(arena, "%s", error.text)};
        buffer_append(list, &fault, sizeof fault);
    }
}

static bool write_report(struct codec *codec)
{
    enum {
        READINESS,
        SETTINGS,
        PENDING_PODS,
        KEY_FAULTS,
        PART_COUNT
    };
    struct buffer parts[PART_COUNT] = {0};
    bool is_ready = describe_readiness(&parts[READINESS]);
    json_t *view = settings_to_json();
    json_text_append(&parts[SETTINGS], view, JSON_INDENT(2));
    json_decref(view);
    zds_visit_pending(add_pending_pod, &parts[PENDING_PODS]);
    list_key_faults(&parts[KEY_FAULTS], &codec->arena);
    struct report made = {
        .is_ready = is_ready,
        .readiness = (const char *)parts[READINESS].data,
        .settings = (const char *)parts[SETTINGS].data,
        .capture_fault = warden_link_complaint(),
        .capabilities = confinement_capabilities(),
        .carrier_deaths = carrier_deaths(),
        .process = process_counts(),
        .xds = xds_statistics,
        .zds = zds_statistics,
        .pending_pods = (struct pod_spec *)parts[PENDING_PODS].data,
        .pending_pod_count = parts[PENDING_PODS].length / sizeof(struct pod_spec),
        .key_faults = (struct key_fault *)parts[KEY_FAULTS].data,
        .key_fault_count = parts[KEY_FAULTS].length / sizeof(struct key_fault),
    };
    memcpy(made.counters, counters, sizeof counters);
    copy_report(codec, &made);
    bool is_whole = !codec_has_failed(codec);
    for (size_t i = 0; i < PART_COUNT; i++) {
        is_whole &= !parts[i].failed;
        buffer_free(&parts[i]);
    }
    return is_whole;
}

void report_send(void)
{
    struct buffer bytes = {0};
    struct codec codec = {.out = &bytes};
    bool is_written = write_report(&codec);
    /* An empty one fails the requests that wait. No flow is to be lost over a report. */
    if (!is_written ||
        carrier_try(&(struct message){ORDER_REPORT, .bytes = {bytes.length, bytes.data}}, NULL,
                    false) == ORDER_NO_ROOM)
        carrier_try(&(struct message){.kind = ORDER_REPORT}, NULL, false);
    arena_free(&codec.arena);
    buffer_free(&bytes);
}

enum order_outcome report_take(struct message *order, UNUSED struct message *answer)
{
    static struct arena held_bytes;
    static struct arena held_lists;
    if (order->bytes.len == 0) {
        http_servers_resume(false);
        return ORDER_DONE;
    }
    struct codec codec = {.in = order->bytes};
    struct report given = {0};
    copy_report(&codec, &given);
    if (codec_has_failed(&codec)) {
        arena_free(&codec.arena);
        return ORDER_NO_ROOM;
    }
    arena_free(&held_bytes);
    arena_free(&held_lists);
    held_bytes = order->arena;
    held_lists = codec.arena;
    order->arena = (struct arena){0};
    report = given;
    http_servers_resume(true);
    return ORDER_DONE;
}

const char *report_key_fault(const char *key)
{
    for (size_t i = 0; i < report.key_fault_count; i++)
        if (strcmp(report.key_faults[i].key, key) == 0)
            return report.key_faults[i].text;
    return NULL;
}
