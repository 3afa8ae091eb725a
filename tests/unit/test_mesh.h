/* Meshes for tests, written as JSON with single quotes in place of double ones. */
#pragma once

#include "source/file/mesh_json.h"

/* Text that is not JSON fails the test. */
json_t *test_json(const char *format, ...) PRINTF_LIKE(1, 2);
/* Replaces the local records with those of `tree`, which it consumes. */
bool test_mesh_try(enum mesh_dialect dialect, json_t *tree, struct error *error);
/* In our dialect; a fault fails the test. */
#define TEST_MESH(...) test_mesh_load(test_json(__VA_ARGS__))
void test_mesh_load(json_t *tree);
/* A teardown: empties the mesh and restores the settings. It fails if an index keeps anything. */
int test_mesh_reset(void **state);
#define MESH_TEST(name) cmocka_unit_test_teardown(name, test_mesh_reset)

/* Tests have one thread, so they need not hold the lock. */
const struct mesh *test_mesh(void);
/* A test may change them. */
struct mesh_options *test_mesh_options(void);
/* The only workload with this name. */
const struct workload *test_workload(const char *name);
struct ip test_ip(const char *text);
struct address test_address(const char *text);

/* Fails the test unless the dump of the kind's records, in order, equals `expected`. */
void test_assert_dump(enum record_kind kind, json_t *expected);
