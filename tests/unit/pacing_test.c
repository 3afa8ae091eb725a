#include "io/pacing.h"
#include "unit.h"

#include <netinet/tcp.h>
#include <sys/socket.h>
#include <unistd.h>

static void assert_becomes(const char *before, uint32_t least_round_trip_us, const char *after)
{
    int fd = socket(AF_INET, SOCK_STREAM, 0);
    char name[16] = "";
    if (setsockopt(fd, SOL_TCP, TCP_CONGESTION, before, (socklen_t)strlen(before)) != 0) {
        close(fd);
        print_message("this kernel does not offer %s\n", before);
        skip();
    }
    pacing_fit(fd, least_round_trip_us);
    getsockopt(fd, SOL_TCP, TCP_CONGESTION, name, &(socklen_t){sizeof name});
    close(fd);
    assert_string_equal(name, after);
}

static void bbr_is_left_only_where_there_is_no_link(UNUSED void **state)
{
    assert_becomes("bbr", PACING_LEAST_ROUND_TRIP_US - 1, "reno");
    assert_becomes("bbr", PACING_LEAST_ROUND_TRIP_US, "bbr");
    assert_becomes("bbr", UINT32_MAX, "bbr");
}

static void any_other_choice_stands(UNUSED void **state)
{
    assert_becomes("cubic", 1, "cubic");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(bbr_is_left_only_where_there_is_no_link),
        cmocka_unit_test(any_other_choice_stands),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
