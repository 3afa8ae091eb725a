/* The labels of a series, as pointers that can be hashed and compared without reading the text. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"
#include "mesh/records.h"

/* What is said of either end. Add one to LABEL_SOURCE or LABEL_DESTINATION. */
enum end_label {
    END_WORKLOAD,
    END_CANONICAL_SERVICE,
    END_CANONICAL_REVISION,
    END_NAMESPACE,
    END_PRINCIPAL,
    END_APP,
    END_VERSION,
    END_CLUSTER,
    END_REGION,
    END_ZONE,
    END_LABEL_COUNT,
};

enum label {
    /* These hold constant text, each value defined in one place. */
    LABEL_REPORTER,
    LABEL_QUERY_TYPE,
    LABEL_PROTOCOL,
    LABEL_SECURITY,
    /* These hold names. */
    LABEL_SOURCE,
    LABEL_DESTINATION = LABEL_SOURCE + END_LABEL_COUNT,
    LABEL_SERVICE = LABEL_DESTINATION + END_LABEL_COUNT,
    LABEL_SERVICE_NAMESPACE,
    LABEL_SERVICE_NAME,
    LABEL_HOSTNAME,
    LABEL_POLICY,
    LABEL_COUNT,
};

/* Zeroed, it has no labels. */
struct labels {
    const char *values[LABEL_COUNT]; /* NULL for a label that is absent */
};

/* From now on, labels_set ignores the labels in this comma-separated list. */
bool labels_drop(const char *list, struct error *error);

/* NULL and "" stand for "unknown". No reference is taken. */
void labels_set(struct labels *labels, enum label label, const char *value);
/* Sets the labels of one end up to END_CLUSTER. `workload` and `identity` may be NULL. */
void labels_set_end(struct labels *labels, enum label end, const struct workload *workload,
                    const char *identity);
void labels_ref(const struct labels *labels);
void labels_unref(const struct labels *labels);
/* Appends them in the form that page_sample takes. */
void labels_format(const struct labels *labels, struct buffer *out);
