#include "telemetry/page.h"

#include <inttypes.h>

void page_family(struct page *page, const char *name, enum metric_type type, const char *help)
{
    static const char *const types[] = {"counter", "gauge", "histogram"};
    size_t length = strlen(name);
    if (type == METRIC_COUNTER && page->open_metrics)
        length -= strlen("_total");
    buffer_printf(page->text, "# HELP %.*s %s\n# TYPE %.*s %s\n", (int)length, name, help,
                  (int)length, name, types[type]);
    page->family = name;
}

static bool is_plain(char byte)
{
    return byte >= ' ' && byte <= '~' && byte != '"' && byte != '\\' && byte != '%';
}

/* Peers choose some values, and Prometheus drops a whole scrape for one byte of bad UTF-8. Percent
 * signs are encoded too, so that different values never come out alike. */
static void append_label(struct buffer *out, const char *key, const char *value)
{
    buffer_append_text(out, key);
    buffer_append_text(out, "=\"");
    while (*value) {
        const char *plain = value;
        while (is_plain(*value))
            value++;
        buffer_append(out, plain, (size_t)(value - plain));
        if (*value == '"' || *value == '\\')
            buffer_printf(out, "\\%c", *value++);
        else if (*value)
            buffer_printf(out, "%%%02X", (uint8_t)*value++);
    }
    buffer_append_text(out, "\"");
}

void page_label(struct buffer *labels, const char *key, const char *value)
{
    if (labels->length > 0)
        buffer_append_text(labels, ",");
    append_label(labels, key, value);
}

static void begin_sample(struct page *page, const char *suffix, const struct buffer *labels,
                         const char *key, const char *value)
{
    struct buffer *out = page->text;
    bool has_list = labels && labels->length > 0;
    out->failed |= labels && labels->failed;
    buffer_append_text(out, page->family);
    buffer_append_text(out, suffix);
    if (!has_list && !key)
        return;
    buffer_append_text(out, "{");
    if (has_list)
        buffer_append(out, labels->data, labels->length);
    if (has_list && key)
        buffer_append_text(out, ",");
    if (key)
        append_label(out, key, value);
    buffer_append_text(out, "}");
}

static void end_sample(struct page *page, uint64_t number)
{
    char text[sizeof " 18446744073709551615\n"];
    snprintf(text, sizeof text, " %" PRIu64 "\n", number);
    buffer_append_text(page->text, text);
}

void page_sample(struct page *page, const struct buffer *labels, const char *key, const char *value,
                 uint64_t number)
{
    begin_sample(page, "", labels, key, value);
    end_sample(page, number);
}

void page_histogram(struct page *page, const struct buffer *labels, const char *const *bounds,
                    const uint64_t *counts, size_t count, uint64_t sum_us)
{
    uint64_t total = 0;
    for (size_t i = 0; i < count; i++) {
        total += counts[i];
        begin_sample(page, "_bucket", labels, "le", bounds[i]);
        end_sample(page, total);
    }
    begin_sample(page, "_sum", labels, NULL, NULL);
    buffer_printf(page->text, " %.6f\n", (double)sum_us / 1e6);
    begin_sample(page, "_count", labels, NULL, NULL);
    end_sample(page, total);
}

void page_single(struct page *page, const char *name, enum metric_type type, const char *help,
                 uint64_t number)
{
    page_family(page, name, type, help);
    page_sample(page, NULL, NULL, NULL, number);
}

void page_end(struct page *page)
{
    if (page->open_metrics)
        buffer_append_text(page->text, "# EOF\n");
}
