/* Two sessions that talk through memory, by a clock that only the test moves. */
#include "base/task.h"
#include "h2/framer.h"
#include "h2/saved.h"
#include "unit.h"

#include <nghttp2/nghttp2.h>

enum {
    FIRST_WINDOW = 128 * KIB,
    WIDE_WINDOW = 8 * MIB,
    MOST_STREAMS = 2,
    SMALL_MESSAGE = 2 * KIB, /* one each millisecond fills several windows in a test */
    IDLE_FRAMES_MOST = 10000,
};

/* A session, and the owner of its latest stream. */
static struct end {
    struct h2_session *session;
    struct stream *stream;
    char authority[32];
    char violation[128];
    unsigned status;
    size_t to_send;
    size_t received;
    size_t sure_room;
    size_t idle_count;
    bool ended;
    enum reason reset;
} client, server;
static int64_t now_us;
static size_t small_messages;
static bool crowded;
static uint32_t least_us; /* of the transport's round trips */

static void on_response(void *owner, unsigned status, UNUSED const char *baggage)
{
    ((struct end *)owner)->status = status;
}

static void on_data(void *owner, UNUSED const uint8_t *bytes, size_t length)
{
    ((struct end *)owner)->received += length;
}

static void on_end(void *owner)
{
    ((struct end *)owner)->ended = true;
}

static void on_reset(void *owner, enum reason reason, UNUSED const char *cause)
{
    ((struct end *)owner)->reset = reason;
}

static size_t pull(void *owner, UNUSED const struct iovec *vectors, UNUSED int count, size_t room)
{
    struct end *end = owner;
    size_t length = MIN(room, end->to_send);
    end->to_send -= length;
    return length;
}

static size_t sure_room(void *owner)
{
    return ((struct end *)owner)->sure_room;
}

static const struct stream_handler stream_handler = {on_response, on_data, on_end,
                                                     on_reset,    pull,    sure_room};

static void on_request(UNUSED void *owner, struct stream *stream,
                       const struct connect_request *request)
{
    snprintf(server.authority, sizeof server.authority, "%s", request->authority);
    stream_close(server.stream, REASON_RESET);
    server.stream = stream;
    stream_set_owner(stream, &stream_handler, &server);
    stream_respond(stream, 200, NULL);
}

static void on_violation(void *owner, const char *cause)
{
    struct end *end = owner;
    snprintf(end->violation, sizeof end->violation, "%s", cause);
    h2_close(end->session, REASON_HTTP2, cause);
}

static void on_idle(void *owner)
{
    ((struct end *)owner)->idle_count++;
}

static void on_settings(UNUSED void *owner, UNUSED bool is_first)
{
}

static void on_wide_credit(UNUSED void *owner, UNUSED uint32_t round_trip_us)
{
}

static void take_note(UNUSED void *owner)
{
}

static uint32_t least_round_trip_us(UNUSED void *owner)
{
    return least_us;
}

static bool is_blocked(UNUSED void *owner)
{
    return false;
}

static void on_small_message(void)
{
    small_messages++;
}

static bool is_crowded(void)
{
    return crowded;
}

static int64_t read_clock(void)
{
    return now_us;
}

static struct h2_session *session_for(struct end *end)
{
    static const struct h2_handler handler = {
        on_request,     on_settings, on_violation,        take_note,        on_idle,    take_note,
        on_wide_credit, is_blocked,  least_round_trip_us, on_small_message, is_crowded, read_clock};
    struct h2_settings settings = {WIDE_WINDOW, 2 * WIDE_WINDOW, 16 * KIB, MOST_STREAMS};
    return h2_new(end == &server, settings, 1, &handler, end);
}

static size_t pass(const struct end *from, const struct end *to)
{
    static uint8_t bytes[64 * KIB];
    size_t length = h2_take_output(from->session, bytes, sizeof bytes);
    h2_receive(to->session, bytes, length);
    tasks_run_deferred();
    return length;
}

static void settle(void)
{
    while (pass(&client, &server) + pass(&server, &client) > 0)
        continue;
}

static void inject(const struct end *to, struct frame_header header)
{
    uint8_t frame[FRAME_HEADER_BYTES + 8] = {0};
    frame_header_write(frame, header);
    h2_receive(to->session, frame, FRAME_HEADER_BYTES + header.length);
}

static void open_stream(void)
{
    client.stream =
        h2_open_stream(client.session, &(struct connect_request){.authority = "10.0.0.1:80"},
                       &stream_handler, &client);
    assert_non_null(client.stream);
}

static void send_bytes(struct end *end, size_t length)
{
    end->to_send += length;
    stream_wake(end->stream);
    settle();
}

static int set_up(UNUSED void **state)
{
    now_us = 1000000;
    least_us = UINT32_MAX;
    small_messages = 0;
    crowded = false;
    client = (struct end){.session = session_for(&client)};
    server = (struct end){.session = session_for(&server), .sure_room = SIZE_MAX};
    assert_true(h2_start(client.session) && h2_start(server.session));
    settle();
    return 0;
}

static void let_go(struct end *end)
{
    h2_forget(end->session);
    stream_close(end->stream, REASON_STOPPED);
    tasks_run_deferred();
    h2_free(end->session);
}

static int tear_down(UNUSED void **state)
{
    let_go(&client);
    let_go(&server);
    return 0;
}

static void each_direction_of_a_stream_ends_on_its_own(UNUSED void **state)
{
    open_stream();
    settle();
    assert_string_equal(server.authority, "10.0.0.1:80");
    assert_int_equal(client.status, 200);
    send_bytes(&client, 5);
    stream_finish(client.stream);
    send_bytes(&server, 70000);
    assert_true(server.ended && !client.ended);
    assert_int_equal(server.received, 5);
    assert_int_equal(client.received, 70000);
    assert_int_equal(client.idle_count, 0);
    stream_finish(server.stream);
    settle();
    assert_true(client.ended && !stream_is_open(client.stream));
    assert_int_equal(client.idle_count, 1);
    assert_int_equal(client.reset, REASON_NONE);
}

static void a_stalled_stream_holds_one_window_until_its_sender_closes(UNUSED void **state)
{
    open_stream();
    settle();
    send_bytes(&client, (size_t)2 * WIDE_WINDOW);
    assert_int_equal(server.received, FIRST_WINDOW);
    stream_consume(server.stream, FIRST_WINDOW);
    settle();
    assert_int_equal(server.received, 2 * FIRST_WINDOW);
    stream_use_headroom(client.stream);
    settle();
    assert_int_equal(server.received, FIRST_WINDOW + WIDE_WINDOW);
}

/* Alone, it would cost a packet and a wake-up. */
static void credit_for_a_dialogue_travels_with_its_messages(UNUSED void **state)
{
    open_stream();
    settle();
    for (size_t size = KIB; size <= FIRST_WINDOW / 4; size *= 2) {
        for (int turn = 0; turn < 600; turn++) {
            struct end *sender = turn % 2 ? &server : &client;
            struct end *reader = turn % 2 ? &client : &server;
            reader->received = 0;
            now_us += 1000;
            send_bytes(sender, size);
            assert_int_equal(reader->received, size);
            stream_consume(reader->stream, size);
            assert_false(h2_view(reader->session).has_output);
        }
    }
    server.received = 0;
    send_bytes(&client, MIB);
    send_bytes(&server, 1);
    assert_int_equal(server.received, FIRST_WINDOW);
}

/* A reader takes a MiB in each millisecond. Returns the window that this earns it. */
static size_t window_after_a_while(struct stream *sender, struct stream *reader, bool chats)
{
    for (int ms = 0; ms < 300; ms++) {
        for (size_t taken = 0; taken < MIB; taken += FIRST_WINDOW) {
            client.to_send = FIRST_WINDOW;
            stream_wake(sender);
            settle();
            now_us += 1000 * FIRST_WINDOW / MIB;
            stream_consume(reader, FIRST_WINDOW);
            settle();
        }
        if (chats) {
            send_bytes(&client, SMALL_MESSAGE);
            stream_consume(server.stream, SMALL_MESSAGE);
        }
    }
    return h2_windows(server.session).largest_stream;
}

static void bulk_gets_a_narrower_window_while_small_messages_pass_beside_it(UNUSED void **state)
{
    least_us = 50;
    h2_ping(server.session);
    now_us += 2000; /* the peer is busy */
    settle();
    open_stream();
    settle();
    struct stream *sender = client.stream;
    struct stream *reader = server.stream;
    server.stream = NULL; /* or the next request closes it */
    open_stream();
    settle();
    assert_in_range(window_after_a_while(sender, reader, false), 2 * MIB, WIDE_WINDOW);
    assert_in_range(window_after_a_while(sender, reader, true), FIRST_WINDOW, MIB / 2);
    assert_in_range(window_after_a_while(sender, reader, false), 2 * MIB, WIDE_WINDOW);
    stream_close(sender, REASON_STOPPED);
    stream_close(reader, REASON_STOPPED);
}

static void bulk_gets_a_narrower_window_while_its_worker_is_crowded(UNUSED void **state)
{
    open_stream();
    settle();
    assert_in_range(window_after_a_while(client.stream, server.stream, false), 2 * MIB,
                    WIDE_WINDOW);
    crowded = true;
    assert_in_range(window_after_a_while(client.stream, server.stream, false), FIRST_WINDOW,
                    MIB / 2);
    crowded = false;
    assert_in_range(window_after_a_while(client.stream, server.stream, false), 2 * MIB,
                    WIDE_WINDOW);
}

static void a_crowded_worker_still_fills_a_long_link(UNUSED void **state)
{
    crowded = true;
    least_us = 50000;
    h2_ping(server.session);
    now_us += least_us;
    settle();
    open_stream();
    settle();
    assert_int_equal(window_after_a_while(client.stream, server.stream, false), WIDE_WINDOW);
}

static void only_flows_that_are_not_bulk_report_small_messages(UNUSED void **state)
{
    open_stream();
    settle();
    send_bytes(&client, SMALL_MESSAGE);
    stream_consume(server.stream, SMALL_MESSAGE);
    assert_int_equal(small_messages, 1);
    window_after_a_while(client.stream, server.stream, true);
    assert_int_equal(small_messages, 1);
}

static void a_small_piece_of_bulk_keeps_no_other_flow_narrow(UNUSED void **state)
{
    struct stream *senders[2];
    struct stream *readers[2];
    for (size_t i = 0; i < 2; i++) {
        server.stream = NULL;
        open_stream();
        settle();
        senders[i] = client.stream;
        readers[i] = server.stream;
    }
    for (size_t turn = 0; turn < 2000; turn++) {
        client.to_send = FIRST_WINDOW / 2;
        stream_wake(senders[turn % 2]);
        settle();
        now_us += 200;
        size_t sliver = turn % 2 * 100;
        stream_consume(readers[turn % 2], FIRST_WINDOW / 2 - sliver);
        stream_consume(readers[turn % 2], sliver);
        settle();
    }
    assert_true(h2_windows(server.session).largest_stream >= MIB / 2);
    stream_close(senders[0], REASON_STOPPED);
    stream_close(readers[0], REASON_STOPPED);
}

/* What comes after the reader has stopped, and its socket has been promising `room`. */
static size_t overrun_with(size_t room)
{
    open_stream();
    settle();
    server.sure_room = room;
    assert_true(window_after_a_while(client.stream, server.stream, false) >= (size_t)2 * MIB);
    server.received = 0;
    send_bytes(&client, (size_t)2 * WIDE_WINDOW);
    return server.received;
}

static void on_a_short_link_credit_goes_no_further_than_the_reader_has_room(UNUSED void **state)
{
    assert_in_range(overrun_with(MIB), MIB * 3 / 4, MIB + FIRST_WINDOW);
}

static void a_long_link_gets_the_window_that_it_needs(UNUSED void **state)
{
    least_us = 50000;
    h2_ping(server.session);
    now_us += 50000;
    settle();
    assert_true(overrun_with(0) > WIDE_WINDOW / 2);
}

/* Returns how many of that many windows of bulk made the reader's side probe the link. */
static size_t probes_during(size_t rounds, int64_t each_takes_us)
{
    least_us = 50;
    h2_ping(server.session);
    now_us += 9000;
    settle();
    open_stream();
    settle();
    size_t probes = 0;
    for (size_t round = 0; round < rounds; round++) {
        uint32_t before_us = h2_view(server.session).round_trip_us;
        send_bytes(&client, FIRST_WINDOW);
        stream_consume(server.stream, FIRST_WINDOW);
        now_us += each_takes_us + (int64_t)round;
        settle();
        probes += h2_view(server.session).round_trip_us != before_us;
    }
    return probes;
}

static void a_probe_that_met_a_busy_peer_is_repeated(UNUSED void **state)
{
    assert_int_equal(probes_during(5, 200), 1);
    assert_int_equal(h2_view(server.session).round_trip_us, 50);
}

static void a_long_link_behind_a_tcp_proxy_is_believed_after_a_few_probes(UNUSED void **state)
{
    assert_in_range(probes_during(200, 30000), 2, 8);
    assert_true(h2_view(server.session).round_trip_us >= 30000);
}

static void an_abort_reaches_the_other_owner(UNUSED void **state)
{
    open_stream();
    settle();
    stream_close(server.stream, REASON_RESET);
    server.stream = NULL;
    settle();
    assert_int_equal(client.reset, REASON_RESET);
    assert_false(client.ended);
}

static void a_retiring_server_serves_the_request_on_its_way(UNUSED void **state)
{
    open_stream();
    h2_retire(server.session);
    assert_int_equal(h2_view(server.session).retirement, RETIREMENT_ANNOUNCED);
    now_us += 700;
    settle();
    assert_int_equal(client.status, 200);
    assert_int_equal(h2_view(server.session).round_trip_us, 700);
    assert_int_equal(h2_view(client.session).retirement, RETIREMENT_FINAL);
    assert_false(h2_view(server.session).is_spent);
    stream_finish(client.stream);
    stream_finish(server.stream);
    settle();
    assert_true(h2_view(client.session).is_spent && h2_view(server.session).is_spent);
}

static void a_violation_resets_the_streams_and_tells_the_peer(UNUSED void **state)
{
    open_stream();
    settle();
    inject(&server, (struct frame_header){1, NGHTTP2_DATA, 0, 99});
    assert_text_has(server.violation, "PROTOCOL_ERROR: DATA on a stream that was never opened");
    assert_int_equal(server.reset, REASON_HTTP2);
    settle();
    assert_int_equal(h2_view(client.session).peer_goaway_code, NGHTTP2_PROTOCOL_ERROR);
}

static void idle_frames_are_a_flood_only_when_they_come_too_fast(UNUSED void **state)
{
    const struct frame_header unknown = {0, 0x77, 0, 0};
    for (int i = 0; i < 3 * IDLE_FRAMES_MOST; i++, now_us += 1000)
        inject(&server, unknown);
    assert_string_equal(server.violation, "");
    for (int i = 0; i <= IDLE_FRAMES_MOST; i++)
        inject(&server, unknown);
    assert_text_has(server.violation, "ENHANCE_YOUR_CALM");
}

static void rebuild(struct end *end)
{
    struct arena arena = {0};
    SavedTunnel saved = SAVED_TUNNEL__INIT;
    assert_true(h2_can_save(end->session));
    h2_save(end->session, &saved, &arena);
    struct h2_session *copy = session_for(end);
    assert_true(h2_restore(copy, &saved));
    struct stream *stream = h2_find_stream(copy, stream_id(end->stream));
    let_go(end);
    end->session = copy;
    end->stream = stream;
    stream_set_owner(stream, &stream_handler, end);
    h2_announce_successor(copy);
    arena_free(&arena);
}

static void a_rebuilt_session_goes_on_with_its_windows_and_stream_ids(UNUSED void **state)
{
    open_stream();
    settle();
    stream_close(client.stream, REASON_RESET);
    open_stream();
    send_bytes(&client, 1000);
    rebuild(&client);
    rebuild(&server);
    inject(&client, (struct frame_header){4, NGHTTP2_RST_STREAM, 0, 1}); /* late, and harmless */
    settle();
    send_bytes(&client, MIB);
    assert_int_equal(server.received, FIRST_WINDOW);
    stream_close(client.stream, REASON_RESET);
    client.status = 0;
    open_stream();
    settle();
    assert_int_equal(stream_id(client.stream), 5);
    assert_int_equal(client.status, 200);
    assert_string_equal(client.violation, "");
    assert_string_equal(server.violation, "");
}

int main(void)
{
#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)
    const struct CMUnitTest tests[] = {
        TEST(each_direction_of_a_stream_ends_on_its_own),
        TEST(a_stalled_stream_holds_one_window_until_its_sender_closes),
        TEST(credit_for_a_dialogue_travels_with_its_messages),
        TEST(bulk_gets_a_narrower_window_while_small_messages_pass_beside_it),
        TEST(bulk_gets_a_narrower_window_while_its_worker_is_crowded),
        TEST(a_crowded_worker_still_fills_a_long_link),
        TEST(only_flows_that_are_not_bulk_report_small_messages),
        TEST(a_small_piece_of_bulk_keeps_no_other_flow_narrow),
        TEST(on_a_short_link_credit_goes_no_further_than_the_reader_has_room),
        TEST(a_long_link_gets_the_window_that_it_needs),
        TEST(a_probe_that_met_a_busy_peer_is_repeated),
        TEST(a_long_link_behind_a_tcp_proxy_is_believed_after_a_few_probes),
        TEST(an_abort_reaches_the_other_owner),
        TEST(a_retiring_server_serves_the_request_on_its_way),
        TEST(a_violation_resets_the_streams_and_tells_the_peer),
        TEST(idle_frames_are_a_flood_only_when_they_come_too_fast),
        TEST(a_rebuilt_session_goes_on_with_its_windows_and_stream_ids),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
