/* A page of metrics, in Prometheus's text format or in OpenMetrics. */
#pragma once

#include "base/buffer.h"

struct page {
    struct buffer *text; /* `failed` tells of any lack of memory on the way */
    bool open_metrics;
    const char *family; /* the one that samples now belong to */
};

enum metric_type {
    METRIC_COUNTER, /* its name ends in _total */
    METRIC_GAUGE,
    METRIC_HISTOGRAM,
};

/* Begins a family. `name` and `help` are constant text that needs no escapes. */
void page_family(struct page *page, const char *name, enum metric_type type, const char *help);
/* Adds a sample to the present family. `labels` comes from page_label; `key` and `value` are one
 * more label. `labels` and `key` may be NULL. */
void page_sample(struct page *page, const struct buffer *labels, const char *key, const char *value,
                 uint64_t number);
/* Adds a histogram: `counts` has one entry for each of the `bounds`, and is not cumulative. */
void page_histogram(struct page *page, const struct buffer *labels, const char *const *bounds,
                    const uint64_t *counts, size_t count, uint64_t sum_us);
/* A family of one sample with no labels. */
void page_single(struct page *page, const char *name, enum metric_type type, const char *help,
                 uint64_t number);
void page_end(struct page *page);

/* Adds a label to a list of them. `value` may be any text. */
void page_label(struct buffer *labels, const char *key, const char *value);
