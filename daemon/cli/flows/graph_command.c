/* `hboned graph`: draws who talks to whom. */
#include "cli/flows/log_files.h"
#include "cli/options.h"
#include "cli/print.h"
#include "cli/tools.h"
#include "mesh/identity.h"
#include "json/json_text.h"

#include <ctype.h>
#include <getopt.h>
#include <inttypes.h>

static bool is_plaintext(const struct edge *edge)
{
    return edge->path == PATH_PLAINTEXT && edge_outcome(edge) == OUTCOME_CARRIED;
}

static const char *security_of(const struct edge *edge)
{
    return edge->path == PATH_UNKNOWN ? "-" : edge->path == PATH_PLAINTEXT ? "PLAINTEXT" : "mTLS";
}

static void add_remark(struct error *remarks, const char *text, const char *more)
{
    struct error before = *remarks;
    error_set(remarks, "%s%s%s%s", before.text, *before.text ? ", " : "", text, more);
}

static struct error remarks_on(const struct edge *edge)
{
    struct error remarks = {""};
    enum flow_outcome outcome = edge_outcome(edge);
    const char *hop = *edge->via ? edge->via + strlen(IDENTITY_SCHEME) : "";
    if (outcome != OUTCOME_CARRIED)
        add_remark(&remarks, outcome == OUTCOME_DENIED ? "DENIED" : "failed", "");
    else if (edge_connections(edge, OUTCOME_DENIED) > 0)
        add_remark(&remarks, "denied earlier", "");
    if (*edge->dry_run_policy && outcome != OUTCOME_DENIED)
        add_remark(&remarks, "would be denied by ", edge->dry_run_policy);
    if (edge->path == PATH_WAYPOINT || edge->path == PATH_GATEWAY)
        add_remark(&remarks, edge->path == PATH_WAYPOINT ? "via the waypoint " : "via a gateway ",
                   hop);
    if (edge->is_from_waypoint)
        add_remark(&remarks, "for the waypoint's callers", "");
    return remarks;
}

static bool draw_text(const struct edges *edges)
{
    static const struct column columns[] = {
        {"FROM", .key = "from"},
        {"TO", .key = "to"},
        {"PORT", .key = "port"},
        {"SECURITY", .key = "security"},
        {"CONNECTIONS", .key = "connections"},
        {"BYTES", .key = "bytes"},
        {"REMARKS", .key = "remarks"},
        {0},
    };
    json_t *rows = json_array();
    size_t plaintext = 0;
    for (size_t i = 0; i < edges->count; i++) {
        const struct edge *edge = edges->list[i];
        struct error remarks = remarks_on(edge);
        plaintext += is_plaintext(edge);
        json_append(&rows, json_pack("{ss ss si ss sI sI ss}", "from", edge_source_title(edge).text,
                                     "to", edge_destination_title(edge).text, "port", edge->port,
                                     "security", security_of(edge), "connections",
                                     (json_int_t)edge_connections(edge, edge_outcome(edge)),
                                     "bytes", (json_int_t)MIN(edge_bytes(edge), INT64_MAX),
                                     "remarks", *remarks.text ? remarks.text : "-"));
    }
    if (!rows)
        return false;
    print_table(columns, rows);
    printf("Edges: %zu. Still in plaintext: %zu.\n", edges->count, plaintext);
    json_decref(rows);
    return true;
}

static void put_for_dot(char character)
{
    if (character == '&')
        fputs("&amp;", stdout); /* Graphviz reads entities in any label */
    else
        printf("%s%c", character == '"' || character == '\\' ? "\\" : "", character);
}

static void put_for_mermaid(char character)
{
    if (isalnum((unsigned char)character) || strchr(" ./-,'", character))
        putchar(character);
    else
        printf("#%d;", character);
}

static void put_text(void (*put_character)(char character), const char *text)
{
    while (*text)
        put_character(*text++);
}

/* The node's number, or -1 when out of memory. It is declared at its first use. */
static int64_t draw_node(json_t *numbers, const char *title, bool as_dot)
{
    if (json_object_get(numbers, title))
        return json_integer_value(json_object_get(numbers, title));
    int64_t number = (int64_t)json_object_size(numbers);
    printf(as_dot ? "  n%" PRId64 " [label=\"" : "  n%" PRId64 "[\"", number);
    put_text(as_dot ? put_for_dot : put_for_mermaid, title);
    puts(as_dot ? "\"];" : "\"]");
    return json_object_set_new(numbers, title, json_integer(number)) == 0 ? number : -1;
}

static void draw_arrow(const struct edge *edge, size_t index, int64_t from, int64_t to, bool as_dot)
{
    struct error label;
    struct error remarks = remarks_on(edge);
    error_set(&label, "%u%s%s%s", edge->port, edge->path == PATH_PLAINTEXT ? " PLAINTEXT" : "",
              *remarks.text ? ", " : "", remarks.text);
    bool is_carried = edge_outcome(edge) == OUTCOME_CARRIED;
    if (as_dot) {
        printf("  n%" PRId64 " -> n%" PRId64 " [label=\"", from, to);
        put_text(put_for_dot, label.text);
        printf("\"%s];\n", is_plaintext(edge) ? ", color=red, fontcolor=red, penwidth=2"
                           : is_carried       ? ""
                                              : ", style=dotted");
        return;
    }
    printf("  n%" PRId64 " %s|\"", from, is_plaintext(edge) ? "==>" : is_carried ? "-->" : "-.->");
    put_text(put_for_mermaid, label.text);
    printf("\"| n%" PRId64 "\n", to);
    if (is_plaintext(edge))
        printf("  linkStyle %zu stroke:red\n", index);
}

/* Nodes are known by numbers, so a name never stands outside the quotes of a label. */
static bool draw_diagram(const struct edges *edges, bool as_dot)
{
    json_t *numbers = json_object();
    bool good = true;
    puts(as_dot ? "digraph mesh {\n  rankdir=LR;\n  node [shape=box];" : "flowchart LR");
    for (size_t i = 0; good && i < edges->count; i++) {
        int64_t from = draw_node(numbers, edge_source_title(edges->list[i]).text, as_dot);
        int64_t to = draw_node(numbers, edge_destination_title(edges->list[i]).text, as_dot);
        if ((good = from >= 0 && to >= 0))
            draw_arrow(edges->list[i], i, from, to, as_dot);
    }
    if (as_dot)
        puts("}");
    json_decref(numbers);
    return good;
}

static void keep_wanted(struct edges *edges, const char *namespace, bool only_plaintext)
{
    size_t kept = 0;
    for (size_t i = 0; i < edges->count; i++) {
        struct edge *edge = edges->list[i];
        if ((!only_plaintext || is_plaintext(edge)) &&
            (!namespace || strcmp(edge->source.namespace, namespace) == 0 ||
             strcmp(edge->destination.namespace, namespace) == 0))
            edges->list[kept++] = edge;
    }
    edges->count = kept;
}

bool graph_command(int argc, char **argv, struct error *error)
{
    const char *format = "text", *namespace = NULL;
    bool only_plaintext = false;
    const struct command_option options[] = {{"format", .text = &format},
                                             {"namespace", .text = &namespace},
                                             {"plaintext", .flag = &only_plaintext},
                                             {0}};
    if (!options_parse(argc, argv, options, error))
        return false;
    bool as_text = strcmp(format, "text") == 0;
    bool as_dot = strcmp(format, "dot") == 0;
    if (!as_text && !as_dot && strcmp(format, "mermaid") != 0)
        return error_set(error, "--format takes text, dot or mermaid");

    struct edges edges = {0};
    bool good = log_files_read(argv + optind, (size_t)(argc - optind), &edges, error);
    if (good) {
        keep_wanted(&edges, namespace, only_plaintext);
        good = (as_text ? draw_text(&edges) : draw_diagram(&edges, as_dot)) ||
               error_set(error, "out of memory");
    }
    edges_free(&edges);
    return good;
}
