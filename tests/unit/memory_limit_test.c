#include "process/memory_limit.h"
#include "unit.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

static void put(const char *path, const char *text)
{
    FILE *file = fopen(path, "w");
    assert_non_null(file);
    fputs(text, file);
    assert_int_equal(fclose(file), 0);
}

static uint64_t limit_for(const char *membership)
{
    put("membership", membership);
    return memory_limit_bytes("membership", ".");
}

static void the_lowest_limit_on_the_way_to_the_root_counts(void **state UNUSED)
{
    static const char *const folders[] = {"pod", "pod/proxy", "memory", "memory/pod"};
    static const char *const files[][2] = {
        {"pod/memory.max", "3000000\n"},
        {"pod/proxy/memory.max", "max\n"},
        {"memory/memory.limit_in_bytes", "5000000\n"},
        {"memory/pod/memory.limit_in_bytes", "2000000\n"},
    };
    char root[] = "/tmp/hboned-cgroup-XXXXXX";
    assert_non_null(mkdtemp(root));
    assert_int_equal(chdir(root), 0);
    for (size_t i = 0; i < ARRAY_LENGTH(folders); i++)
        assert_int_equal(mkdir(folders[i], 0700), 0);
    for (size_t i = 0; i < ARRAY_LENGTH(files); i++)
        put(files[i][0], files[i][1]);
    uint64_t machine = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);

    assert_int_equal(limit_for("0::/pod/proxy\n"), 3000000);
    assert_int_equal(limit_for("5:cpu,cpuacct:/pod\n4:memory:/pod\n0::/\n"), 2000000);
    assert_int_equal(limit_for("4:memory:/not/mounted/in/the/container\n"), 5000000);
    assert_int_equal(limit_for("0::/\n"), machine);
    assert_int_equal(limit_for("nonsense\n:\n"), machine);
    assert_int_equal(limit_for(""), machine);
    assert_int_equal(unlink("membership"), 0);
    assert_int_equal(memory_limit_bytes("membership", "."), machine);

    for (size_t i = 0; i < ARRAY_LENGTH(files); i++)
        unlink(files[i][0]);
    for (size_t i = ARRAY_LENGTH(folders); i-- > 0;)
        rmdir(folders[i]);
    rmdir(root);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_lowest_limit_on_the_way_to_the_root_counts),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
