/* A mesh can hold 700,000 workloads, so records become JSON only as the client takes them. */
#include "admin/config_dump.h"

#include "admin/mesh_dump.h"
#include "admin/report.h"
#include "admin/state_json.h"
#include "settings/settings.h"
#include "json/json_text.h"

struct config_dump {
    struct http_source source;
    enum record_kind kind;     /* being listed, or next */
    struct mesh_dump *records; /* NULL between lists */
    const char *separator;
};

/* Takes over `json`, which is NULL after a lack of memory. */
static void append_json(struct buffer *body, const char *before, json_t *json)
{
    buffer_append_text(body, before);
    json_text_append(body, json, JSON_INDENT(2));
    json_decref(json);
}

static void append_node(struct buffer *body)
{
    append_json(body, "\"certificates\": ", state_json_certificates());
    append_json(body, ",\n\"workloadState\": ", state_json_pods());
    buffer_printf(body, ",\n\"config\": %s", report.settings);
    append_json(body, ",\n\"version\": ",
                json_pack("{ss ss so}", "name", "hboned", "version", HBONED_VERSION, "istioVersion",
                          json_text(settings.istio_version)));
    buffer_append_text(body, "\n}\n");
}

static bool produce(struct http_source *source, struct buffer *body)
{
    static const char *const openings[RECORD_KIND_COUNT] = {
        [RECORD_WORKLOAD] = "{\n\"workloads\": [",
        [RECORD_SERVICE] = "\"services\": [",
        [RECORD_POLICY] = "\"policies\": [",
    };
    struct config_dump *dump = CONTAINER_OF(source, struct config_dump, source);
    json_t *record;
    if (dump->kind == RECORD_KIND_COUNT) {
        append_node(body);
        return false;
    }
    if (!dump->records) {
        dump->records = mesh_dump_new(dump->kind);
        dump->separator = "";
        body->failed |= !dump->records;
        buffer_append_text(body, openings[dump->kind]);
    } else if (mesh_dump_next(dump->records, &record)) {
        append_json(body, dump->separator, record);
        dump->separator = ", ";
    } else {
        buffer_append_text(body, "],\n");
        mesh_dump_free(dump->records);
        dump->records = NULL;
        dump->kind++;
    }
    return true;
}

static void dump_free(struct http_source *source)
{
    struct config_dump *dump = CONTAINER_OF(source, struct config_dump, source);
    mesh_dump_free(dump->records);
    free(dump);
}

struct http_source *config_dump_new(void)
{
    struct config_dump *dump = calloc(1, sizeof *dump);
    if (!dump)
        return NULL;
    dump->source = (struct http_source){.produce = produce, .free = dump_free};
    return &dump->source;
}
