#include "source/file/expectations.h"

#include "base/name.h"
#include "mesh/identity.h"
#include "source/file/strangers.h"
#include "json/json_text.h"

/* A workload that a name stands for. */
struct named {
    const struct workload *workload;
    uint16_t port; /* of a target */
};

struct runner {
    struct access_model *model;
    json_t *failures;
    struct json_node test;
    struct access_target target; /* the one at hand */
    json_t *expected; /* the uids, identities and addresses of those who may call; or NULL */
    bool has_failed;  /* the name at hand has: one line is enough for its replicas */
};

static const char *const list_keys[] = {"allow", "only", "deny"};

static bool is_identity(const char *text)
{
    return strncmp(text, IDENTITY_SCHEME, strlen(IDENTITY_SCHEME)) == 0;
}

static bool answers_to(const struct workload *workload, const char *text)
{
    const struct workload_labels *labels = &workload->labels;
    const char *names[] = {labels->name, labels->workload_name, labels->canonical_name};
    for (size_t i = 0; i < ARRAY_LENGTH(names); i++)
        if (*names[i] && name_is_called(text, labels->namespace, names[i]))
            return true;
    return false;
}

/* A name with no namespace is looked for in the file's own, and then in any one other. */
static void keep_one_namespace(const struct runner *runner, struct json_node node,
                               struct buffer *found)
{
    struct named *list = (struct named *)found->data;
    size_t count = found->length / sizeof *list;
    const char *own = config_tree_namespace(runner->model->root);
    size_t kept = 0;
    for (size_t i = 0; i < count; i++)
        if (strcmp(list[i].workload->labels.namespace, own) == 0)
            list[kept++] = list[i];
    for (size_t i = 1; kept == 0 && i < count; i++)
        if (list[i].workload->labels.namespace != list[0].workload->labels.namespace)
            json_read_fail(node,
                           "the namespaces %s and %s both have this name; write NAMESPACE/NAME",
                           list[0].workload->labels.namespace, list[i].workload->labels.namespace);
    found->length = (kept ?: count) * sizeof *list;
}

/* By name, workloadName, canonicalName or address. */
static void find_workloads(const struct runner *runner, struct json_node node, const char *text,
                           uint16_t port, struct buffer *found)
{
    const struct record_list *records = &runner->model->mesh->added;
    struct ip ip;
    bool by_ip = ip_parse(text, &ip);
    runner->model->steps += records->count;
    for (size_t i = 0; i < records->count; i++) {
        const struct workload *workload = (const struct workload *)records->records[i];
        if (records->records[i]->kind == RECORD_WORKLOAD &&
            (by_ip ? workload_has_ip(workload, &ip) : answers_to(workload, text)))
            buffer_append(found, &(struct named){workload, port}, sizeof(struct named));
    }
    if (found->failed)
        json_read_fail(node, "out of memory");
    keep_one_namespace(runner, node, found);
}

static void find_endpoints(const struct runner *runner, const struct service *service,
                           uint16_t port, struct buffer *found)
{
    const struct record_list *records = &runner->model->mesh->added;
    for (size_t i = 0; i < records->count; i++) {
        const struct workload *workload = (const struct workload *)records->records[i];
        if (records->records[i]->kind == RECORD_WORKLOAD && workload_membership(workload, service))
            buffer_append(found,
                          &(struct named){workload, workload_target_port(workload, service, port)},
                          sizeof(struct named));
    }
}

/* A service that has the port stands for its endpoints, at their own ports. */
static void find_targets(const struct runner *runner, struct json_node node, struct buffer *found)
{
    char host[HOSTNAME_SIZE];
    uint16_t port;
    if (!address_split(json_read_text(node, ""), host, sizeof host, &port) || port == 0) {
        json_read_fail(node, "expected NAME:PORT, as db:5432");
        return;
    }
    const struct record_list *records = &runner->model->mesh->added;
    for (size_t i = 0; i < records->count; i++) {
        const struct service *service = (const struct service *)records->records[i];
        if (records->records[i]->kind == RECORD_SERVICE && port_map_find(&service->ports, port) &&
            (name_is_called(host, service->namespace, service->name) ||
             strcasecmp(host, service->hostname) == 0))
            find_endpoints(runner, service, port, found);
    }
    if (found->length > 0 || found->failed)
        keep_one_namespace(runner, node, found);
    else
        find_workloads(runner, node, host, port, found);
    if (found->length == 0 || found->failed)
        json_read_fail(node,
                       found->failed ? "out of memory" : "no workload or service is called \"%s\"",
                       host);
}

static void expect(struct runner *runner, struct json_node node, const char *title,
                   const struct access_caller *caller, enum access wanted)
{
    if (runner->has_failed || json_array_size(runner->failures) == EXPECTATIONS_MOST_FAILURES ||
        access_judge(&runner->target, caller, NULL) == wanted)
        return;
    runner->has_failed = true;
    struct error why;
    struct error failure;
    access_judge(&runner->target, caller, &why);
    const struct workload_labels *target = &runner->target.trial.destination->labels;
    error_set(&failure, "%s%s %s %s/%s:%u: %s", title, caller->identity ? "" : ", in plaintext,",
              wanted == ACCESS_ALLOWED ? "does not reach" : "reaches", target->namespace,
              target->name, runner->target.port, why.text);
    json_files_place(node.reader->files, &node, NULL, &failure);
    if (json_array_append_new(runner->failures, json_text(failure.text)) != 0)
        json_read_fail(node, "out of memory");
}

static void expect_of_workload(struct runner *runner, struct json_node node,
                               const struct workload *source, enum access wanted)
{
    /* What stays within a workload meets no policy. */
    if (source == runner->target.trial.destination)
        return;
    struct error title;
    error_set(&title, "%s/%s", source->labels.namespace, source->labels.name);
    struct access_caller caller = access_caller_of(&runner->target, source);
    expect(runner, node, title.text, &caller, wanted);
}

/* `is_stated` if the test gave this very identity, which then covers every workload that has it. */
static void note_expected(struct runner *runner, const char *key, bool is_stated)
{
    if (runner->expected && (is_stated || !json_object_get(runner->expected, key)) &&
        json_object_set_new(runner->expected, key, json_boolean(is_stated)) != 0)
        json_read_fail(runner->test, "out of memory");
}

/* A caller is a workload, a SPIFFE ID, or an address that sends plaintext. */
static void run_caller(struct runner *runner, struct json_node node, enum access wanted)
{
    const char *text = json_read_text(node, "");
    struct access_caller caller = {is_identity(text) ? text : NULL, ip_wildcard(true)};
    struct buffer found = {0};
    runner->has_failed = false;
    if (!caller.identity)
        find_workloads(runner, node, text, 0, &found);
    const struct named *sources = (const struct named *)found.data;
    for (size_t i = 0; i < found.length / sizeof *sources; i++) {
        const struct workload *source = sources[i].workload;
        expect_of_workload(runner, node, source, wanted);
        note_expected(runner, source->record.key, false);
        note_expected(runner, source->labels.identity, false);
        for (size_t j = 0; j < source->ip_count; j++)
            note_expected(runner, ip_text(&source->ips[j]).text, false);
    }
    if (found.length == 0) {
        if (caller.identity ? !identity_parse(text, strlen(text), &(struct identity_parts){0})
                            : !ip_parse(text, &caller.ip))
            json_read_fail(node, "\"%.200s\" is no workload's name, no SPIFFE ID and no address",
                           text);
        else
            expect(runner, node, text, &caller, wanted);
        note_expected(runner, caller.identity ?: ip_text(&caller.ip).text, true);
    }
    buffer_free(&found);
}

static bool try_stranger(void *context, const struct access_caller *caller)
{
    struct runner *runner = context;
    struct address_text ip = ip_text(&caller->ip);
    const struct workload *target = runner->target.trial.destination;
    if (!json_object_get(runner->expected, ip.text) && !workload_has_ip(target, &caller->ip) &&
        !(caller->identity && json_object_get(runner->expected, caller->identity)))
        expect(runner, json_read_member(&runner->test, "only"), caller->identity ?: ip.text, caller,
               ACCESS_DENIED);
    return !runner->has_failed && !runner->test.reader->failed;
}

static void run_everyone_else(struct runner *runner)
{
    const struct record_list *records = &runner->model->mesh->added;
    runner->has_failed = false;
    for (size_t i = 0; i < records->count && !runner->has_failed && !runner->test.reader->failed;
         i++) {
        const struct workload *source = (const struct workload *)records->records[i];
        if (records->records[i]->kind == RECORD_WORKLOAD &&
            !json_object_get(runner->expected, source->record.key) &&
            !json_is_true(json_object_get(runner->expected, source->labels.identity)))
            expect_of_workload(runner, json_read_member(&runner->test, "only"), source,
                               ACCESS_DENIED);
    }
    strangers_visit(&runner->target, try_stranger, runner);
}

static void run_list(struct runner *runner, const char *key, enum access wanted)
{
    struct json_node list = json_read_member(&runner->test, key);
    if (json_is_string(list.value))
        run_caller(runner, list, wanted);
    else
        JSON_READ_ELEMENTS (caller, &list)
            run_caller(runner, caller, wanted);
}

static void run_target(struct runner *runner, const struct named *target)
{
    if (access_target_open(runner->model, target->workload, target->port, &runner->target)) {
        run_list(runner, "deny", ACCESS_DENIED);
        bool is_closed = json_read_member(&runner->test, "only").value;
        if (is_closed && !(runner->expected = json_object()))
            json_read_fail(runner->test, "out of memory");
        run_list(runner, "allow", ACCESS_ALLOWED);
        run_list(runner, "only", ACCESS_ALLOWED);
        if (is_closed)
            run_everyone_else(runner);
    }
    json_decref(runner->expected);
    runner->expected = NULL;
    access_target_close(&runner->target);
}

static void run_test(struct runner *runner)
{
    const struct json_node *test = &runner->test;
    JSON_READ_KEYS(*test, "to", "allow", "deny", "only");
    size_t claims = json_read_member(test, "only").value != NULL;
    for (size_t i = 0; i < ARRAY_LENGTH(list_keys); i++) {
        const json_t *list = json_object_get(test->value, list_keys[i]);
        claims += json_is_string(list) + json_array_size(list);
        if (json_is_null(list))
            json_read_fail(json_read_member(test, list_keys[i]),
                           "it is empty; for nobody, write []");
    }
    if (claims == 0)
        json_read_fail(*test, "it expects nothing: give \"allow\", \"deny\" or \"only\"");
    struct buffer found = {0};
    find_targets(runner, json_read_required(test, "to"), &found);
    const struct named *targets = (const struct named *)found.data;
    /* Replicas would only say the same again. */
    size_t before = json_array_size(runner->failures);
    for (size_t i = 0; i < found.length / sizeof *targets && !test->reader->failed &&
                       json_array_size(runner->failures) == before;
         i++)
        run_target(runner, &targets[i]);
    buffer_free(&found);
}

void expectations_run(struct access_model *model, json_t *failures)
{
    struct json_node tests = json_read_member(model->root, "tests");
    if (json_read_length(tests) > EXPECTATIONS_MOST)
        json_read_fail(tests, "more than the limit of %d", EXPECTATIONS_MOST);
    JSON_READ_ELEMENTS (test, &tests)
        run_test(&(struct runner){model, failures, .test = test});
}

static void list_name(const char *text, json_t **names)
{
    if (*text && !is_identity(text) && !ip_parse(text, &(struct ip){0}))
        json_append(names, json_string(text));
}

void expectations_list_names(const struct json_node *root, json_t **names)
{
    struct json_node tests = json_read_member(root, "tests");
    JSON_READ_ELEMENTS (test, &tests) {
        char host[HOSTNAME_SIZE];
        uint16_t port;
        if (address_split(json_read_text(json_read_member(&test, "to"), ""), host, sizeof host,
                          &port))
            list_name(host, names);
        for (size_t i = 0; i < ARRAY_LENGTH(list_keys); i++) {
            struct json_node list = json_read_member(&test, list_keys[i]);
            if (json_is_string(list.value))
                list_name(json_read_text(list, ""), names);
            else
                JSON_READ_ELEMENTS (caller, &list)
                    list_name(json_read_text(caller, ""), names);
        }
    }
}
