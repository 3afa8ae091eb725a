#include "test_mesh.h"

#include "admin/mesh_dump.h"
#include "mesh/store.h"
#include "settings/settings.h"
#include "source/xds/xds_resources.h"
#include "unit.h"

#include <stdlib.h>

struct mesh_options *test_mesh_options(void)
{
    return &store_for_writer()->options;
}

__attribute__((constructor)) static void restore_defaults(void)
{
    settings = settings_defaults;
    mesh_configure(&(struct mesh_options){.network = "",
                                          .node_name = "",
                                          .cluster_domain = "cluster.local",
                                          .preferred_service_namespace = "",
                                          .ipv6_enabled = true,
                                          .has_control_plane = true,
                                          .policy_wait_ms = settings.workload_wait_ms});
}

json_t *test_json(const char *format, ...)
{
    char *text;
    va_list arguments;
    va_start(arguments, format);
    int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    assert_true(length >= 0);
    for (char *quote = text; (quote = strchr(quote, '\''));)
        *quote = '"';
    json_error_t error;
    json_t *tree = json_loads(text, JSON_ALLOW_NUL, &error);
    if (!tree)
        fail_msg("%s at %.60s", error.text, text + error.position);
    free(text);
    return tree;
}

bool test_mesh_try(enum mesh_dialect dialect, json_t *tree, struct error *error)
{
    struct json_reader reader;
    struct mesh_change change = {0};
    struct json_node root = json_reader_begin(&reader, tree, error);
    mesh_json_read(&root, dialect, &change);
    bool read = json_reader_end(&reader);
    json_decref(tree);
    if (!read)
        mesh_change_discard(&change);
    return read && mesh_replace_local(&change, error);
}

void test_mesh_load(json_t *tree)
{
    struct error error;
    if (!test_mesh_try(MESH_DIALECT_HBONED, tree, &error))
        fail_msg("%s", error.text);
}

int test_mesh_reset(void **state UNUSED)
{
    struct mesh *mesh = store_for_writer();
    SLIST_INIT(&mesh->observers);
    struct error error;
    for (enum xds_type type = 0; type < XDS_TYPE_COUNT; type++) {
        xds_resources_mark(type);
        xds_resources_sweep(type);
    }
    assert_true(xds_resources_commit(&error));
    TEST_MESH("{}");

    /* An empty mesh is all zeros, but for its counters. */
    static const struct mesh empty;
    mesh->policy_generation = mesh->arrivals = 0;
    bool is_empty =
        memcmp((const void *)mesh, (const void *)&empty, offsetof(struct mesh, options)) == 0;
    restore_defaults();
    return is_empty ? 0 : -1;
}

const struct mesh *test_mesh(void)
{
    return store_for_writer();
}

const struct workload *test_workload(const char *name)
{
    const struct record *record;
    for (size_t at = 0; (record = mesh_next_record(test_mesh(), RECORD_WORKLOAD, &at));) {
        const struct workload *workload = (const struct workload *)record;
        if (strcmp(workload->labels.name, name) == 0)
            return workload;
    }
    fail_msg("no workload is named %s", name);
    abort();
}

struct ip test_ip(const char *text)
{
    struct ip ip;
    assert_true(ip_parse(text, &ip));
    return ip;
}

struct address test_address(const char *text)
{
    struct address address;
    assert_true(address_parse(text, &address));
    return address;
}

void test_assert_dump(enum record_kind kind, json_t *expected)
{
    json_t *all = json_array();
    struct mesh_dump *dump = mesh_dump_new(kind);
    for (json_t *record; mesh_dump_next(dump, &record);)
        assert_int_equal(json_array_append_new(all, record), 0);
    mesh_dump_free(dump);
    if (!json_equal(all, expected))
        fail_msg("the dump is\n%s\nand not\n%s", json_dumps(all, JSON_SORT_KEYS),
                 json_dumps(expected, JSON_SORT_KEYS));
    json_decref(all);
    json_decref(expected);
}
