/* Lines of access logs: whatever they hold, an edge's names are printable, and its identities well
 * formed. */
#include "cli/flows/edges.h"
#include "fuzz.h"
#include "mesh/identity.h"

static void check_text(const char *text)
{
    for (; *text; text++)
        REQUIRE(*text >= ' ' && *text <= '~');
}

static void check_edge(const struct edge *edge)
{
    char app[EDGE_NAME_SIZE];
    edge_guess_app(edge, app);
    check_text(app);
    check_text(edge_source_title(edge).text);
    check_text(edge_destination_title(edge).text);
    check_text(edge->dry_run_policy);
    const char *identities[] = {edge->source.identity, edge->destination.identity, edge->via};
    for (size_t i = 0; i < ARRAY_LENGTH(identities); i++)
        REQUIRE(!*identities[i] ||
                identity_parse(identities[i], strlen(identities[i]), &(struct identity_parts){0}));
    REQUIRE(edge_connections(edge, edge_outcome(edge)) > 0 && edge->source_ip_count > 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct edges edges = {.keeps_addresses = size % 2};
    struct error error;
    for (size_t at = 0, length; at < size; at += length + 1) {
        const uint8_t *end = memchr(data + at, '\n', size - at);
        length = end ? (size_t)(end - data) - at : size - at;
        char *line = fuzz_text(data + at, length);
        struct flow_record record;
        memset(&record, 0xaa, sizeof record); /* no bool is left so */
        const char *cause = NULL;
        enum line_kind kind = flow_record_parse(line, &record, &cause);
        REQUIRE((kind == LINE_BROKEN) == (cause != NULL));
        for (size_t i = 0; kind == LINE_ACCESS && i < KEY_COUNT; i++)
            check_text(record.fields.values[i]);
        REQUIRE(kind != LINE_ACCESS || edges_add(&edges, &record, &error));
        free(line);
    }
    REQUIRE(edges_finish(&edges, &error));
    for (size_t i = 0; i < edges.count; i++)
        check_edge(edges.list[i]);
    edges_free(&edges);
    return 0;
}
