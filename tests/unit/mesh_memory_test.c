/* Fails each allocation of an update in turn. The linker sends the daemon's allocations here. */
#include "admin/mesh_dump.h"
#include "source/xds/xds_resources.h"
#include "test_mesh.h"
#include "test_wire.h"
#include "unit.h"

#include <errno.h>

#include <stdlib.h>

static long allocations_left = -1; /* until the one that fails; below 0 none does */

/* NOLINTBEGIN(bugprone-reserved-identifier) */
#define WRAP(name, parameters, arguments)                                                          \
    void *__real_##name parameters;                                                                \
    void *__wrap_##name parameters;                                                                \
    void *__wrap_##name parameters                                                                 \
    {                                                                                              \
        if (allocations_left-- != 0)                                                               \
            return __real_##name arguments;                                                        \
        errno = ENOMEM;                                                                            \
        return NULL;                                                                               \
    }
WRAP(malloc, (size_t size), (size))
WRAP(calloc, (size_t count, size_t size), (count, size))
WRAP(reallocarray, (void *old, size_t count, size_t size), (old, count, size))
/* NOLINTEND(bugprone-reserved-identifier) */

static json_t *dump_all(void)
{
    json_t *all = json_array();
    for (enum record_kind kind = 0; kind < RECORD_KIND_COUNT; kind++) {
        struct mesh_dump *dump = mesh_dump_new(kind);
        for (json_t *record; mesh_dump_next(dump, &record);)
            json_array_append_new(all, record);
        mesh_dump_free(dump);
    }
    return all;
}

static json_t *mesh_numbered(int n)
{
    return test_json("{'meshRanges': ['10.0.0.0/8'], 'workloads': [{'name': 'a%d', 'namespace': "
                     "'n', 'workloadIps': "
                     "['10.0.0.%d'], 'services': {'n/h': {'80': %d}, 'n/new%d': {}}, "
                     "'authorizationPolicies': ['n/p'], "
                     "'waypoint': {'destination': 'n/way%d'}}], 'services': [{'name': 's', "
                     "'namespace': 'n', 'hostname': 'h', "
                     "'vips': ['10.9.0.%d'], 'ports': {'80': 0}, 'subjectAltNames': ['x'], "
                     "'loadBalancer': {'mode': 'Strict', "
                     "'routingPreferences': ['%s']}}], 'policies': [{'name': 'p', 'namespace': "
                     "'n', 'scope': 'Global', "
                     "'action': 'Deny', 'rules': [[[{'namespaces': [{'Exact': 'n%d'}]}]]]}]}",
                     n, n, n, n, n, n, n == 1 ? "Zone" : "Node", n);
}

static bool reload(long failing, struct error *error)
{
    json_t *tree = mesh_numbered(2);
    allocations_left = failing;
    return test_mesh_try(MESH_DIALECT_HBONED, tree, error);
}

static bool push_workload(long failing, struct error *error)
{
    struct wire wire =
        MESSAGE(1, TEXT(20, "u"), TEXT(2, "m"), wire_ip(3, "10.0.0.7"), TEXT(16, "m/p"),
                MESSAGE(22, TEXT(1, "n/h"), MESSAGE(2, MESSAGE(1, NUMBER(1, 80), NUMBER(2, 8)))));
    allocations_left = failing;
    bool applied = xds_resources_apply(XDS_ADDRESS, "u", "1", wire.bytes, wire.length, error);
    xds_resources_commit(error);
    return applied;
}

static bool push_policy(long failing, struct error *error)
{
    struct wire wire =
        FIELDS(TEXT(1, "q"), MESSAGE(5, MESSAGE(1, MESSAGE(2, MESSAGE(1, TEXT(1, "m"))))));
    allocations_left = failing;
    bool applied =
        xds_resources_apply(XDS_AUTHORIZATION, "n/q", "", wire.bytes, wire.length, error);
    return xds_resources_commit(error) && applied;
}

static void check_all_or_nothing(bool (*update)(long failing, struct error *error))
{
    struct error error;
    test_mesh_load(mesh_numbered(1));
    json_t *before = dump_all();
    assert_true(update(-1, &error));
    json_t *after = dump_all();
    long failures = 0;
    bool reached = true;
    for (long failing = 0; reached; failing++) {
        assert_int_equal(test_mesh_reset(NULL), 0);
        test_mesh_load(mesh_numbered(1));
        bool applied = update(failing, &error);
        reached = allocations_left < 0;
        allocations_left = -1;
        failures += !applied;
        json_t *now = dump_all();
        assert_true(json_equal(now, applied ? after : before));
        json_decref(now);
    }
    assert_true(failures > 10);
    json_decref(before);
    json_decref(after);
}

static void a_reload_is_all_or_nothing(void **state UNUSED)
{
    check_all_or_nothing(reload);
}

static void a_pushed_workload_is_all_or_nothing(void **state UNUSED)
{
    check_all_or_nothing(push_workload);
}

static void a_pushed_policy_is_all_or_nothing(void **state UNUSED)
{
    check_all_or_nothing(push_policy);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        MESH_TEST(a_reload_is_all_or_nothing),
        MESH_TEST(a_pushed_workload_is_all_or_nothing),
        MESH_TEST(a_pushed_policy_is_all_or_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
