#include "proxy/baggage.h"
#include "test_mesh.h"
#include "unit.h"

#include <stdlib.h>

static void assert_rewritten(const char *baggage, const char *expected)
{
    const struct workload *workload = baggage_parse(baggage, NULL);
    char *text = baggage_format(&workload->labels);
    assert_string_equal(text, expected);
    free(text);
    workload_unref(workload);
}

static void every_member_is_read_and_written_in_order(UNUSED void **state)
{
    assert_rewritten("cloud.availability_zone=z,cloud.region=r,service.version=v,service.name=s,"
                     "k8s.cronjob.name=w,k8s.namespace.name=n,k8s.cluster.name=c",
                     "k8s.cluster.name=c,k8s.namespace.name=n,k8s.cronjob.name=w,service.name=s,"
                     "service.version=v,cloud.region=r,cloud.availability_zone=z");
}

static void odd_members_are_passed_over(UNUSED void **state)
{
    assert_rewritten("", "");
    assert_rewritten(",=,=x,other=y,cloud.region,service.name=,k8s.pod.name=p", "k8s.pod.name=p");
}

static void value_that_could_spoil_the_header_is_left_out(UNUSED void **state)
{
    struct workload_labels labels = {
        .cluster = "a,b",
        .namespace = "a=b",
        .workload_name = "a\r\nb",
        .canonical_name = "a b",
        .canonical_revision = "a;b",
        .region = "\xc3\xa9",
        .zone = "z",
    };
    char *text = baggage_format(&labels);
    assert_string_equal(text, "cloud.availability_zone=z");
    free(text);
}

static void forwarded_names_the_client_and_a_plain_host(UNUSED void **state)
{
    char header[FORWARDED_SIZE];
    struct address client = test_address("[fd00::1]:9");
    forwarded_format(header, &client, "web.shop");
    assert_string_equal(header, "for=\"[fd00::1]:9\";host=web.shop");
    forwarded_format(header, &client, "web;for=other");
    assert_string_equal(header, "for=\"[fd00::1]:9\"");
}

static void first_forwarded_host_is_taken(UNUSED void **state)
{
    char host[HOSTNAME_SIZE];
    assert_true(forwarded_parse_host("for=a;xhost=b, Host=\"c\";host=d", host));
    assert_string_equal(host, "c");
    assert_false(forwarded_parse_host("for=a;", host));
    assert_false(forwarded_parse_host("host=\"\"", host));
    char too_long[sizeof "host=" + HOSTNAME_SIZE] = "host=";
    memset(too_long + strlen("host="), 'a', HOSTNAME_SIZE);
    assert_false(forwarded_parse_host(too_long, host));
}

static void traceparent_has_the_standard_shape(UNUSED void **state)
{
    char one[TRACEPARENT_SIZE], other[TRACEPARENT_SIZE];
    traceparent_format(one, 1);
    traceparent_format(other, 2);
    assert_memory_equal(one, "00-", 3);
    assert_int_equal(strspn(one + 3, "0123456789abcdef"), 32);
    assert_int_equal(strspn(one + 36, "0123456789abcdef"), 16);
    assert_string_equal(one + 52, "-00");
    assert_string_not_equal(one, other);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_member_is_read_and_written_in_order),
        cmocka_unit_test(odd_members_are_passed_over),
        cmocka_unit_test(value_that_could_spoil_the_header_is_left_out),
        cmocka_unit_test(forwarded_names_the_client_and_a_plain_host),
        cmocka_unit_test(first_forwarded_host_is_taken),
        cmocka_unit_test(traceparent_has_the_standard_shape),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
