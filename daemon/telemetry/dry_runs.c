#include "telemetry/dry_runs.h"

/* Of the far end, only what it has proved is a label, so that it cannot multiply the series. */
void dry_runs_on_event(const struct flow_event *event)
{
    const struct flow_facts *facts = event->facts;
    const struct workload *local =
        facts->inbound ? facts->destination_workload : facts->source_workload;
    if (!facts->dry_run_denier || !local || event->kind == FLOW_EVENT_CLOSED ||
        event->kind == FLOW_EVENT_INHERITED)
        return;
    const struct workload_labels *own = &local->labels;
    enum label end = facts->inbound ? LABEL_DESTINATION : LABEL_SOURCE;
    struct labels labels = {0};
    labels_set(&labels, LABEL_REPORTER, facts->inbound ? "destination" : "source");
    labels_set(&labels, LABEL_POLICY, facts->dry_run_denier);
    labels_set(&labels, end + END_WORKLOAD, *own->workload_name ? own->workload_name : own->name);
    labels_set(&labels, end + END_NAMESPACE, own->namespace);
    labels_set(&labels, LABEL_SOURCE + END_PRINCIPAL,
               facts->inbound ? flow_facts_source_identity(facts) : own->identity);

    union counts *counts =
        series_acquire(SERIES_DRY_RUN, &labels, &(struct subjects){.source = local},
                       (struct payer){.workload = own->identity});
    counts->denials++;
    series_release(counts);
}

static void write_denials(struct page *page, const struct series_row *row)
{
    page_sample(page, &row->text, NULL, NULL, row->totals.denials);
}

const struct series_family dry_run_families[] = {
    {"hboned_dry_run_denials_total", METRIC_COUNTER,
     "Connections that a dry-run policy would have denied.", SERIES_DRY_RUN, write_denials},
    {0},
};
