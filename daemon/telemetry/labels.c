#include "telemetry/labels.h"

#include "base/name.h"
#include "telemetry/page.h"

#define END_KEYS(end)                                                                              \
    end "_workload", end "_canonical_service", end "_canonical_revision",                          \
        end "_workload_namespace", end "_principal", end "_app", end "_version", end "_cluster",   \
        end "_region", end "_zone"

static const char *const keys[LABEL_COUNT] = {
    "reporter",
    "request_query_type",
    "request_protocol",
    "connection_security_policy",
    END_KEYS("source"),
    END_KEYS("destination"),
    "destination_service",
    "destination_service_namespace",
    "destination_service_name",
    "hostname",
    "policy",
};
static const char unknown[] = "unknown";
static uint32_t dropped; /* a bit for each label */
_Static_assert(LABEL_COUNT <= 32, "a label has no bit");

/* LABEL_COUNT if there is none. Without `reporter`, both ends' counts would be added together. */
static enum label find_droppable(const char *key, size_t length)
{
    enum label label = LABEL_REPORTER + 1;
    while (label < LABEL_COUNT &&
           !(strlen(keys[label]) == length && memcmp(keys[label], key, length) == 0))
        label++;
    return label;
}

bool labels_drop(const char *list, struct error *error)
{
    static const char separators[] = ", ";
    uint32_t wanted = 0;
    while (*(list += strspn(list, separators))) {
        size_t length = strcspn(list, separators);
        enum label label = find_droppable(list, length);
        if (label == LABEL_COUNT)
            return error_set(error,
                             "\"%.*s\" is not a label that can be dropped; those are the labels of "
                             "the traffic and DNS metrics, but for reporter and response_flags",
                             (int)length, list);
        wanted |= 1U << label;
        list += length;
    }
    dropped = wanted;
    return true;
}

void labels_set(struct labels *labels, enum label label, const char *value)
{
    if (dropped & 1U << label)
        return;
    /* Whatever is shown as "unknown" must be one pointer, or a series would be listed twice. */
    bool known = value && *value && (*value != *unknown || strcmp(value, unknown) != 0);
    labels->values[label] = known ? value : unknown;
}

void labels_set_end(struct labels *labels, enum label end, const struct workload *workload,
                    const char *identity)
{
    const struct workload_labels *from =
        workload ? &workload->labels : &(struct workload_labels){0};
    labels_set(labels, end + END_WORKLOAD, from->workload_name);
    labels_set(labels, end + END_CANONICAL_SERVICE, from->canonical_name);
    labels_set(labels, end + END_CANONICAL_REVISION, from->canonical_revision);
    labels_set(labels, end + END_NAMESPACE, from->namespace);
    labels_set(labels, end + END_PRINCIPAL, identity);
    labels_set(labels, end + END_APP, from->canonical_name);
    labels_set(labels, end + END_VERSION, from->canonical_revision);
    labels_set(labels, end + END_CLUSTER, from->cluster);
}

void labels_ref(const struct labels *labels)
{
    for (enum label label = LABEL_SOURCE; label < LABEL_COUNT; label++)
        if (labels->values[label] != unknown)
            name_ref(labels->values[label]);
}

void labels_unref(const struct labels *labels)
{
    for (enum label label = LABEL_SOURCE; label < LABEL_COUNT; label++)
        if (labels->values[label] != unknown)
            name_unref(labels->values[label]);
}

void labels_format(const struct labels *labels, struct buffer *out)
{
    for (enum label label = 0; label < LABEL_COUNT; label++)
        if (labels->values[label])
            page_label(out, keys[label], labels->values[label]);
}
