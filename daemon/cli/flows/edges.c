#include "cli/flows/edges.h"

#include "base/decimal.h"
#include "cli/flows/workload_names.h"
#include "mesh/identity.h"
#include "json/json_text.h"

enum {
    KEY_SIZE = 8 * EDGE_NAME_SIZE + 3 * IDENTITY_MOST_BYTES
};

/* An edge's ends, before there is one. */
struct draft {
    char names[2][EDGE_NAME_SIZE];
    struct edge_end source;
    struct edge_end destination;
    const char *via;
};

static const char *last_segment(const char *identity)
{
    return *identity ? strrchr(identity, '/') + 1 : "";
}

static struct edge_end end_of(const struct flow_end *end, char room[EDGE_NAME_SIZE])
{
    /* An account is never named at random, so a workload of the same name is not either. */
    bool is_chosen = strcmp(end->name, last_segment(end->identity)) == 0;
    size_t length =
        MIN(is_chosen ? strlen(end->name) : owner_name_length(end->name), EDGE_NAME_SIZE - 1);
    *(char *)mempcpy(room, end->name, length) = '\0';
    return (struct edge_end){end->namespace, room, end->identity};
}

static void make_draft(const struct flow_record *record, struct draft *out)
{
    const char *service = record->fields.values[KEY_SERVICE];
    out->source = end_of(&record->source, out->names[0]);
    out->destination = end_of(&record->destination, out->names[1]);
    bool is_relayed = record->path == PATH_WAYPOINT || record->path == PATH_GATEWAY;
    out->via = is_relayed ? record->destination.identity : "";
    if (!is_relayed && (*out->destination.name || *out->destination.identity))
        return;
    const struct ip *ip =
        record->path == PATH_WAYPOINT ? &record->addressed : &record->destination.address.ip;
    snprintf(out->names[1], EDGE_NAME_SIZE, "%s", *service ? service : ip_text(ip).text);
    out->destination = (struct edge_end){"", out->names[1], ""};
}

/* The separator sorts before any text, so that the order of keys is that of their parts. */
static char *put_part(char *at, const char *text, size_t most)
{
    at = mempcpy(at, text, strnlen(text, most));
    *at++ = '\n';
    return at;
}

static char *put_end(char *at, const struct edge_end *end)
{
    return put_part(put_part(at, end->namespace, EDGE_NAME_SIZE), end->name, EDGE_NAME_SIZE);
}

static void make_key(const struct edges *edges, const struct flow_record *record,
                     const struct draft *draft, char key[KEY_SIZE])
{
    char *at = put_end(put_end(key, &draft->source), &draft->destination);
    at = decimal_put(at, record->port, 5);
    *at++ = (char)('0' + 2 * record->path + record->is_port_of_service);
    at = put_part(at, draft->source.identity, IDENTITY_MOST_BYTES);
    at = put_part(at, draft->destination.identity, IDENTITY_MOST_BYTES);
    at = put_part(at, draft->via, IDENTITY_MOST_BYTES);
    stpcpy(at, edges->keeps_addresses ? ip_text(&record->source.address.ip).text : "");
}

static const char *copy(struct edges *edges, const char *text)
{
    return *text ? arena_printf(&edges->arena, "%.*s", IDENTITY_MOST_BYTES, text) : "";
}

static struct edge_end copy_end(struct edges *edges, const struct edge_end *end)
{
    return (struct edge_end){copy(edges, end->namespace), copy(edges, end->name),
                             copy(edges, end->identity)};
}

/* The least wins, whatever the order of the lines. */
static void keep_hint(char held[EDGE_HINT_SIZE], const char *text)
{
    if (*text && (!*held || strncmp(text, held, EDGE_HINT_SIZE - 1) < 0))
        *(char *)mempcpy(held, text, strnlen(text, EDGE_HINT_SIZE - 1)) = '\0';
}

static void keep_source_ip(struct edge *edge, const struct ip *ip)
{
    size_t place = 0;
    while (place < edge->source_ip_count && memcmp(&edge->source_ips[place], ip, sizeof *ip) < 0)
        place++;
    if (place > EDGE_MOST_ADDRESSES ||
        (place < edge->source_ip_count && ip_equal(&edge->source_ips[place], ip)))
        return;
    edge->source_ip_count = MIN(edge->source_ip_count + 1, EDGE_MOST_ADDRESSES + 1);
    memmove(&edge->source_ips[place + 1], &edge->source_ips[place],
            (edge->source_ip_count - place - 1) * sizeof *ip);
    edge->source_ips[place] = *ip;
}

static void count(struct edge_tally *tally, const struct flow_record *record)
{
    tally->was[record->outcome] = true;
    tally->opened += record->moment == MOMENT_OPEN;
    if (record->moment == MOMENT_END) {
        tally->ended[record->outcome]++;
        tally->bytes += record->bytes;
    }
    const char *time = record->fields.values[KEY_TIME];
    if (record->outcome != OUTCOME_FAILED && strcmp(time, tally->latest[record->outcome]) > 0)
        *(char *)mempcpy(tally->latest[record->outcome], time,
                         strnlen(time, sizeof tally->latest[0] - 1)) = '\0';
}

bool edges_add(struct edges *edges, const struct flow_record *record, struct error *error)
{
    edges->lost += record->lost;
    if (record->lost > 0)
        return true;
    struct draft draft;
    char key[KEY_SIZE];
    make_draft(record, &draft);
    make_key(edges, record, &draft, key);
    struct edge *edge = hash_index_intern(&edges->index, key, offsetof(struct edge, key));
    if (!edge)
        return error_set(error, "out of memory");
    const struct ip *reached = &record->destination.address.ip;
    if (!edge->via) {
        edges->arena.is_scratch = true;
        edge->source = copy_end(edges, &draft.source);
        edge->destination = copy_end(edges, &draft.destination);
        edge->via = copy(edges, draft.via);
        edge->path = record->path;
        edge->port = record->port;
        edge->is_port_of_service = record->is_port_of_service;
        edge->destination_ip = *reached;
    }
    if (memcmp(reached, &edge->destination_ip, sizeof *reached) < 0)
        edge->destination_ip = *reached;
    keep_hint(edge->app, record->destination.app);
    keep_hint(edge->service, record->fields.values[KEY_SERVICE]);
    keep_hint(edge->dry_run_policy, record->fields.values[KEY_DRY_RUN_POLICY]);
    keep_source_ip(edge, &record->source.address.ip);
    count(&edge->tallies[record->inbound], record);
    if (edges->index.count > EDGES_MOST)
        return error_set(error,
                         "more than the limit of %d edges; give the logs of fewer namespaces",
                         EDGES_MOST);
    return !edges->arena.failed || error_set(error, "out of memory");
}

static bool was_logged(const struct edge_tally *tally)
{
    return tally->was[OUTCOME_CARRIED] || tally->was[OUTCOME_DENIED] || tally->was[OUTCOME_FAILED];
}

/* A client's proxy knows its server by another name than the server's own does, or by none. */
static struct error twin_key(const struct edge *edge, bool with_name)
{
    struct error key;
    const char *name = edge->destination.name;
    error_set(&key, "%u %.*s %s %s", edge->port, with_name ? (int)family_name_length(name) : 0,
              name, edge->source.identity, edge->destination.identity);
    return key;
}

/* If only its servers' logs are at hand, a waypoint is known by the name that Istio proposes. */
static bool is_named_like_waypoint(const char *identity)
{
    const char *account = last_segment(identity);
    const char *dash = strrchr(account, '-');
    return strcmp(dash ? dash + 1 : account, "waypoint") == 0;
}

static int compare_keys(const void *one, const void *other)
{
    return strcmp((*(struct edge *const *)one)->key, (*(struct edge *const *)other)->key);
}

bool edges_finish(struct edges *edges, struct error *error)
{
    json_t *known = json_object(); /* a set: the twin keys of inbound edges, and the waypoints */
    struct edge *edge;
    for (size_t at = 0; known && (edge = hash_index_each(&edges->index, &at));) {
        for (int with_name = 0;
             edge->path == PATH_TUNNEL && was_logged(&edge->tallies[true]) && with_name <= 1;
             with_name++)
            json_put(&known, twin_key(edge, with_name).text, json_true());
        if (edge->path == PATH_WAYPOINT && *edge->via)
            json_put(&known, edge->via, json_true());
    }
    edges->list = known ? calloc(edges->index.count + 1, sizeof *edges->list) : NULL;
    for (size_t at = 0; edges->list && (edge = hash_index_each(&edges->index, &at));) {
        edge->is_from_waypoint = json_object_get(known, edge->source.identity) ||
                                 is_named_like_waypoint(edge->source.identity);
        if (edge->path != PATH_TUNNEL || was_logged(&edge->tallies[true]) ||
            !json_object_get(known, twin_key(edge, true).text))
            edges->list[edges->count++] = edge;
    }
    json_decref(known);
    if (!edges->list)
        return error_set(error, "out of memory");
    qsort(edges->list, edges->count, sizeof *edges->list, compare_keys);
    return true;
}

void edges_free(struct edges *edges)
{
    struct edge *edge;
    for (size_t at = 0; (edge = hash_index_each(&edges->index, &at));)
        free(edge);
    hash_index_clear(&edges->index);
    free(edges->list);
    arena_free(&edges->arena);
    *edges = (struct edges){0};
}

enum flow_outcome edge_outcome(const struct edge *edge)
{
    const struct edge_tally *tally = &edge->tallies[was_logged(&edge->tallies[true])];
    if (tally->was[OUTCOME_DENIED] &&
        (!tally->was[OUTCOME_CARRIED] ||
         strcmp(tally->latest[OUTCOME_DENIED], tally->latest[OUTCOME_CARRIED]) >= 0))
        return OUTCOME_DENIED;
    return tally->was[OUTCOME_CARRIED] ? OUTCOME_CARRIED : OUTCOME_FAILED;
}

/* Both ends log the same connection, and a watch tells of it twice. */
uint64_t edge_connections(const struct edge *edge, enum flow_outcome outcome)
{
    const struct edge_tally *tally = &edge->tallies[was_logged(&edge->tallies[true])];
    return MAX(MAX(tally->ended[outcome], outcome == OUTCOME_CARRIED ? tally->opened : 0),
               tally->was[outcome]);
}

uint64_t edge_bytes(const struct edge *edge)
{
    return edge->tallies[was_logged(&edge->tallies[true])].bytes;
}

bool edge_meets_policies(const struct edge *edge)
{
    return edge->path == PATH_TUNNEL ||
           (edge->path == PATH_PLAINTEXT && was_logged(&edge->tallies[true]));
}

void edge_guess_app(const struct edge *edge, char out[EDGE_NAME_SIZE])
{
    const char *name = edge->destination.name;
    const char *account = last_segment(edge->destination.identity);
    size_t service = strcspn(edge->service, ".");
    size_t length = family_name_length(name);
    if (*edge->app || !*name || strcmp(name, account) == 0) {
        name = *edge->app ? edge->app : account;
        length = strlen(name);
    } else if (service > 0 && strncmp(name, edge->service, service) == 0 && name[service] == '-') {
        length = service; /* "reviews" of "reviews-v2" */
    }
    snprintf(out, EDGE_NAME_SIZE, "%.*s", (int)length, name);
}

static struct edge_title title_of(const struct edge_end *end)
{
    struct edge_title title;
    if (*end->name)
        snprintf(title.text, sizeof title.text, "%.63s%s%s", end->namespace,
                 *end->namespace ? "/" : "", end->name);
    else
        snprintf(title.text, sizeof title.text, "%s", end->identity);
    return title;
}

struct edge_title edge_source_title(const struct edge *edge)
{
    struct edge_title title = title_of(&edge->source);
    bool is_nameless = !*title.text;
    for (size_t i = 0; is_nameless && i < edge->source_ip_count; i++) {
        size_t used = strlen(title.text);
        snprintf(title.text + used, sizeof title.text - used, "%s%s", i > 0 ? ", " : "",
                 i < EDGE_MOST_ADDRESSES ? ip_text(&edge->source_ips[i]).text : "and more");
    }
    return title;
}

struct edge_title edge_destination_title(const struct edge *edge)
{
    return title_of(&edge->destination);
}
