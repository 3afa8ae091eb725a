/* A thread's stock of sockets, with the test for its keeper. */
#include "flow/stalls.h"
#include "io/request.h"
#include "io/stock.h"
#include "io/worker.h"
#include "unit.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <unistd.h>

enum {
    /* The loop's clock stands still, so each batch is twice the last: 1, 2, 4 and 8. */
    BEFORE_THE_FIFTH = 15,
    FIFTH_BATCH = 16,
    PAST_EXPIRY_MS = 300,
    MOST_FD = 256,
};

static int ends[2];
static atomic_uint made;

/* Any other request gets its own `count` back. */
static void *keep(UNUSED void *argument)
{
    for (struct request request; recv(ends[1], &request, sizeof request, 0) > 0;) {
        int fds[REQUEST_MOST_SOCKETS];
        bool wants_sockets = request.kind == REQUEST_SOCKETS;
        size_t count = wants_sockets ? socket_make(&PLACE_OWN, SOCKET_TCP, fds, request.count) : 0;
        made += count;
        int reply[] = {0, (int)request.count};
        struct iovec bytes = {reply, wants_sockets ? sizeof *reply : sizeof reply};
        descriptors_send(ends[1], (struct msghdr){.msg_iov = &bytes, .msg_iovlen = 1}, fds, count);
        while (count > 0)
            close(fds[--count]);
    }
    return NULL;
}

/* Once this is answered, so is all that was asked before. */
static void assert_answered(void)
{
    int result = 0;
    struct request_call call = {{REQUEST_REPORT, .count = 7}, .result = {&result, sizeof result}};
    assert_int_equal(request_make(&call), sizeof result);
    assert_int_equal(result, 7);
}

static void use(const struct place *place, unsigned count)
{
    while (count-- > 0) {
        int fd = stock_take(place, SOCKET_TCP);
        assert_true(fd >= 0);
        share_close(fd);
    }
}

static unsigned open_count(void)
{
    unsigned count = 0;
    for (int fd = 0; fd < MOST_FD; fd++)
        count += fcntl(fd, F_GETFD) >= 0;
    return count;
}

static void on_later(struct ev_loop *loop, UNUSED ev_timer *timer, UNUSED int events)
{
    ev_break(loop, EVBREAK_ONE);
}

static void an_order_that_outlasts_its_pod_is_closed_with_the_stock(UNUSED void **state)
{
    unsigned before = open_count();
    struct place place = {.number = 1, .namespace_fd = -1, .share = share_new()};
    use(&place, BEFORE_THE_FIFTH);
    share_free(place.share);
    ev_timer later;
    ev_init(&later, on_later);
    worker_start_timer(&later, PAST_EXPIRY_MS);
    ev_run(worker_loop(), 0);
    assert_answered();
    assert_int_equal(made, BEFORE_THE_FIFTH + FIFTH_BATCH);
    assert_int_equal(open_count(), before);
}

static void only_a_busy_stock_orders_ahead_and_no_reply_goes_astray(UNUSED void **state)
{
    struct place place = {.number = 2, .namespace_fd = -1};
    made = 0;
    use(&place, 7);
    assert_answered();
    assert_int_equal(made, 7);
    use(&place, BEFORE_THE_FIFTH - 7 - 1);
    assert_answered();
    assert_int_equal(made, BEFORE_THE_FIFTH + FIFTH_BATCH);
    use(&place, 1 + FIFTH_BATCH / 2);
    assert_answered();
    assert_int_equal(made, BEFORE_THE_FIFTH + FIFTH_BATCH);
}

static bool look_once(struct stall *stall)
{
    assert_true(netlink_line_fd(&stall->stalls->sockets) >= 0);
    return false;
}

static void stalls_that_come_and_go_keep_their_socket(UNUSED void **state)
{
    struct place place = {.number = 3, .namespace_fd = -1};
    struct stalls stalls;
    struct stall stall = {.stalls = &stalls};
    stalls_init(&stalls, &place, look_once);
    for (int round = 0; round < 3; round++) {
        stall_add(&stall);
        while (stalls.count > 0)
            ev_run(worker_loop(), EVRUN_ONCE);
        assert_true(stalls.sockets.is_open);
    }
    while (stalls.sockets.is_open) /* until it is idle */
        ev_run(worker_loop(), EVRUN_ONCE);
}

static int start(UNUSED void **state)
{
    struct error error;
    pthread_t keeper;
    bool started = workers_start(0, &error) && shares_start(&error) &&
                   socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends) == 0 &&
                   pthread_create(&keeper, NULL, keep, NULL) == 0 && pthread_detach(keeper) == 0;
    int own_end = ends[0];
    struct descriptors list = descriptors_of(&own_end, 1);
    return started && requests_open(&list, 60000) ? 0 : -1;
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_order_that_outlasts_its_pod_is_closed_with_the_stock),
        cmocka_unit_test(only_a_busy_stock_orders_ahead_and_no_reply_goes_astray),
        cmocka_unit_test(stalls_that_come_and_go_keep_their_socket),
    };
    return cmocka_run_group_tests(tests, start, NULL);
}
