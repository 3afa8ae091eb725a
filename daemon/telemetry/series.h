/* Counts that carry workload labels. A series is one set of labels, shared by all threads. Each
 * worker counts in its own tally for it, and the control thread moves tallies into the totals. */
#pragma once

#include "telemetry/flow_facts.h"
#include "telemetry/labels.h"
#include "telemetry/page.h"
#include "telemetry/quota.h"

enum series_kind {
    SERIES_TRAFFIC,
    SERIES_DNS,
    SERIES_ON_DEMAND_DNS,
    SERIES_DRY_RUN,
    SERIES_KIND_COUNT,
};

enum {
    SERIES_RESPONSE_FLAGS = 8,
    SERIES_DNS_BUCKETS = 7,
};

struct traffic_counts {
    struct byte_counts bytes;
    uint64_t opened;
    uint64_t closed[SERIES_RESPONSE_FLAGS];
};

struct dns_counts {
    uint64_t requests;
    uint64_t forwarded;
    uint64_t failed;
    uint64_t durations[SERIES_DNS_BUCKETS];
    uint64_t duration_sum_us;
};

union counts {
    uint64_t all[MAX(sizeof(struct traffic_counts), sizeof(struct dns_counts)) / sizeof(uint64_t)];
    struct traffic_counts traffic;
    struct dns_counts dns;
    uint64_t lookups;
    uint64_t denials;
};

/* The records that the labels came from, any of them NULL. A series outlasts an idle spell only
 * while the mesh still has them. */
struct subjects {
    const struct workload *source;
    const struct workload *destination;
    const struct service *service;
};

/* The calling worker's tally, valid until series_release. When out of memory or past the cap it is
 * one that nobody reads, and COUNTER_SERIES_OVERFLOW grows. NULL only if the payer's claimer has
 * made too many claims. */
union counts *series_acquire(enum series_kind kind, const struct labels *labels,
                             const struct subjects *subjects, struct payer payer);
/* The calling worker's tally of the series that `other` is another worker's tally of. That may have
 * been released, as long as the control thread has not collected since. */
union counts *series_acquire_like(const union counts *other, const struct subjects *subjects);
void series_release(union counts *counts);

/* Moves the calling worker's tallies into the totals. Only while the control thread waits. */
void series_collect_own(int64_t now_ms);

/* The rest is for the control thread. */

/* Applies the settings, and from now on expires series without being asked. */
bool series_start(struct error *error);
/* Brings the totals up to date and expires what is due. */
void series_refresh(void);
/* Removes series that were idle for the settings' time and whose subjects have left the mesh. */
void series_expire(int64_t now_ms);
size_t series_count(void);

/* A copy of a series. */
struct series_row {
    struct labels labels;
    union counts totals;
    struct buffer text; /* for the labels, once they are formatted */
};

/* NULL when out of memory. */
struct series_row *series_rows(enum series_kind kind, size_t *count);
void series_rows_free(struct series_row *rows, size_t count);

/* A metric that has samples for each series of a kind. */
struct series_family {
    const char *name; /* NULL ends a list */
    enum metric_type type;
    const char *help;
    enum series_kind kind;
    void (*write)(struct page *page, const struct series_row *row);
};
