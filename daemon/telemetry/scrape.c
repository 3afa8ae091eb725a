#include "telemetry/scrape.h"

#include "telemetry/dns_metrics.h"
#include "telemetry/dry_runs.h"
#include "telemetry/traffic.h"

static const struct series_family *const family_lists[] = {traffic_families, dns_families,
                                                           dry_run_families};

struct scrape {
    struct series_row *rows[SERIES_KIND_COUNT];
    size_t counts[SERIES_KIND_COUNT];
    size_t list; /* the position: in family_lists, in that list, and in the family's rows */
    size_t family;
    size_t row;
};

void scrape_free(struct scrape *scrape)
{
    if (!scrape)
        return;
    for (enum series_kind kind = 0; kind < SERIES_KIND_COUNT; kind++)
        series_rows_free(scrape->rows[kind], scrape->counts[kind]);
    free(scrape);
}

struct scrape *scrape_new(void)
{
    struct scrape *scrape = calloc(1, sizeof *scrape);
    for (enum series_kind kind = 0; scrape && kind < SERIES_KIND_COUNT; kind++) {
        scrape->rows[kind] = series_rows(kind, &scrape->counts[kind]);
        if (!scrape->rows[kind]) {
            scrape_free(scrape);
            return NULL;
        }
    }
    return scrape;
}

size_t scrape_bytes(const struct scrape *scrape)
{
    size_t rows = 0;
    for (enum series_kind kind = 0; kind < SERIES_KIND_COUNT; kind++)
        rows += scrape->counts[kind];
    return rows * (sizeof(struct series_row) + KIB);
}

bool scrape_write_next(struct scrape *scrape, struct page *page)
{
    if (scrape->list == ARRAY_LENGTH(family_lists))
        return false;
    const struct series_family *family = &family_lists[scrape->list][scrape->family];
    if (!family->name) {
        scrape->list++;
        scrape->family = 0;
    } else if (scrape->row == scrape->counts[family->kind]) {
        scrape->family++;
        scrape->row = 0;
    } else {
        if (scrape->row == 0)
            page_family(page, family->name, family->type, family->help);
        struct series_row *row = &scrape->rows[family->kind][scrape->row++];
        if (row->text.length == 0)
            labels_format(&row->labels, &row->text);
        family->write(page, row);
    }
    return true;
}
