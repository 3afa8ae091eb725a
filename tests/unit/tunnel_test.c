/* Both ends of a tunnel in one loop, over a socket pair with small buffers, so that records and
 * frames are cut anywhere. Streams carry patterns that each end checks. */
#include "base/dice.h"
#include "base/name.h"
#include "h2/internal.h"
#include "test_certs.h"
#include "tunnel/internal.h"
#include "unit.h"

#include <stdlib.h>
#include <unistd.h>

enum {
    CLIENT,
    SERVER,
    MOST_STREAMS = 400,
    MOST_TURNS = 200000
};

struct end {
    struct stream *stream;
    size_t number;
    size_t to_send;
    size_t sent;
    size_t received;
    size_t held; /* received, and not yet consumed */
    bool answered;
    bool finished;
    bool ended;
    bool was_reset;
};

static struct {
    uint64_t dice;
    struct tunnel_group group;
    struct tunnel *tunnels[2];
    struct end ends[MOST_STREAMS][2];
    size_t opened;
    size_t closed_tunnels;
    enum reason close_reason;
    size_t cut_frames; /* rebuilds that found a frame half read, */
    size_t backlogs;   /* and that found unsent ciphertext */
} rig;

static size_t roll(size_t sides)
{
    return dice_next(&rig.dice) % sides;
}

static uint8_t pattern(size_t number, size_t offset)
{
    return (uint8_t)(number + offset + offset / 251);
}

static void on_response(void *owner, unsigned status, UNUSED const char *baggage)
{
    assert_int_equal(status, 200);
    ((struct end *)owner)->answered = true;
}

static void on_data(void *owner, const uint8_t *bytes, size_t length)
{
    struct end *end = owner;
    for (size_t i = 0; i < length; i++)
        if (bytes[i] != pattern(end->number, end->received + i))
            fail_msg("stream %zu is wrong at %zu", end->number, end->received + i);
    end->received += length;
    end->held += length;
}

static void on_end(void *owner)
{
    ((struct end *)owner)->ended = true;
}

static void on_reset(void *owner, UNUSED enum reason reason, UNUSED const char *cause)
{
    ((struct end *)owner)->was_reset = true;
}

static size_t pull(void *owner, const struct iovec *vectors, int count, size_t room)
{
    struct end *end = owner;
    size_t length = roll(2) ? room : roll(room);
    length = MIN(length, end->to_send - end->sent);
    for (size_t i = 0, left = length; i < (size_t)count; i++)
        for (size_t at = 0; at < vectors[i].iov_len && left > 0; at++, left--)
            ((uint8_t *)vectors[i].iov_base)[at] = pattern(end->number, end->sent++);
    return length;
}

static const struct stream_handler stream_handler = {on_response, on_data, on_end,
                                                     on_reset,    pull,    NULL};

static void on_request(UNUSED void *owner, UNUSED struct tunnel *tunnel, struct stream *stream,
                       const struct connect_request *request)
{
    struct end *end = &rig.ends[strtoul(request->authority + 2, NULL, 10)][SERVER];
    end->stream = stream;
    end->answered = true;
    stream_set_owner(stream, &stream_handler, end);
    stream_respond(stream, 200, "k=v");
}

static void on_closed(UNUSED void *owner, UNUSED struct tunnel *tunnel, enum reason reason,
                      UNUSED const char *cause)
{
    rig.closed_tunnels++;
    rig.close_reason = MAX(rig.close_reason, reason);
}

static const struct tunnel_handler tunnel_handler = {.on_request = on_request,
                                                     .on_closed = on_closed};

static void connect_ends(uint64_t seed)
{
    memset(&rig, 0, sizeof rig);
    rig.dice = seed;
    int fds[2];
    int size = 6000;
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, fds), 0);
    setsockopt(fds[0], SOL_SOCKET, SO_SNDBUF, &size, sizeof size);
    setsockopt(fds[1], SOL_SOCKET, SO_SNDBUF, &size, sizeof size);
    struct expected_peer peer = {.identity = name_intern("spiffe://td/ns/a/sa/b")};
    const struct credential *credential = test_credential(peer.identity);
    struct address address = {ip_loopback(true), 1};
    rig.tunnels[CLIENT] =
        tunnel_connect(fds[0], &address, tls_client_new(credential, &peer), &rig.group);
    rig.tunnels[SERVER] = tunnel_accept(fds[1], &address, tls_server_new(credential), &rig.group);
    credential_unref(credential);
    name_unref(peer.identity);
    for (int role = CLIENT; role <= SERVER; role++)
        tunnel_set_owner(rig.tunnels[role], &tunnel_handler, NULL);
    while (!h2_view(rig.tunnels[CLIENT]->h2).is_settled)
        ev_run(worker_loop(), EVRUN_ONCE);
}

static void open_stream(size_t most_bytes)
{
    char authority[16];
    size_t number = rig.opened++;
    snprintf(authority, sizeof authority, "a:%zu", number);
    for (int role = CLIENT; role <= SERVER; role++)
        rig.ends[number][role] =
            (struct end){.number = number, .to_send = roll(4) ? roll(most_bytes) : 0};
    struct end *end = &rig.ends[number][CLIENT];
    end->stream = h2_open_stream(
        rig.tunnels[CLIENT]->h2,
        &(struct connect_request){.authority = authority, .baggage = "k=v"}, &stream_handler, end);
    assert_non_null(end->stream);
}

/* Reads, writes, finishes or aborts, as an application might. Every seventh stream aborts. */
static void act(struct end *end)
{
    bool aborts = end->number % 7 == 6;
    size_t consumed = roll(3) ? end->held : roll(end->held + 1);
    stream_consume(end->stream, consumed);
    end->held -= consumed;
    if (end->sent < end->to_send) {
        stream_wake(end->stream);
    } else if (!end->finished && roll(8) == 0) {
        end->finished = true;
        stream_finish(end->stream);
    }
    if (end->was_reset || (end->finished && end->ended) || (aborts && roll(20) == 0)) {
        stream_close(end->stream, REASON_RESET);
        end->stream = NULL;
    }
}

/* Returns how many ends are open. */
static size_t take_turn(void)
{
    size_t open = 0;
    for (size_t number = 0; number < rig.opened; number++) {
        for (int role = CLIENT; role <= SERVER; role++) {
            struct end *end = &rig.ends[number][role];
            if (end->stream && end->answered && roll(2))
                act(end);
            open += end->stream != NULL;
        }
    }
    ev_run(worker_loop(), EVRUN_NOWAIT);
    return open;
}

/* Through packed bytes and a duplicate socket, as between two processes. */
static void rebuild(int role)
{
    struct tunnel *old = rig.tunnels[role];
    struct arena arena = {0};
    struct descriptors originals = {0};
    struct descriptors copies = {0};
    struct error error;
    ProtobufCBinaryData state = arena_pack(&arena, &tunnel_save(old, &arena, &originals)->base);
    descriptors_add(&copies, dup(old->socket.fd));
    struct tunnel *copy = tunnel_restore(arena_unpack(&arena, &saved_tunnel__descriptor, state),
                                         &copies, NULL, &error);
    if (!copy)
        fail_msg("%s", error.text);
    rig.cut_frames += old->h2->framer.state == FRAMER_IN_DATA;
    rig.backlogs += old->unsent.length > 0;

    struct stream *moved[MOST_STREAMS];
    size_t count = 0;
    for (struct stream *stream = NULL; (stream = h2_next_stream(old->h2, stream));) {
        struct end *end = stream_owner(stream, NULL);
        end->stream = h2_find_stream(copy->h2, stream_id(stream));
        stream_set_owner(end->stream, &stream_handler, end);
        moved[count++] = stream;
    }
    tunnel_set_owner(old, NULL, NULL);
    tunnel_hold(old);
    tunnel_forget(old);
    while (count > 0)
        stream_close(moved[--count], REASON_STOPPED);
    tunnel_set_owner(copy, &tunnel_handler, NULL);
    tunnel_resume(copy, &rig.group);
    h2_announce_successor(copy->h2);
    rig.tunnels[role] = copy;
    descriptors_forget(&originals);
    descriptors_close(&copies);
    arena_free(&arena);
}

static void assert_all_arrived_and_both_closed(void)
{
    while (rig.closed_tunnels < 2)
        ev_run(worker_loop(), EVRUN_ONCE);
    /* The end that closes second may find the other gone. */
    assert_true(rig.close_reason == REASON_NONE || rig.close_reason == REASON_TUNNEL_LOST);
    for (size_t number = 0; number < rig.opened; number++) {
        for (int role = CLIENT; number % 7 != 6 && role <= SERVER; role++) {
            assert_true(rig.ends[number][role].ended);
            assert_int_equal(rig.ends[number][role].received, rig.ends[number][!role].to_send);
        }
    }
}

static void busy_tunnel_survives_being_saved_and_rebuilt(UNUSED void **state)
{
    for (uint64_t seed = 1; seed <= 4; seed++) {
        connect_ends(seed);
        size_t rebuilds = 0;
        size_t open = 1;
        for (size_t turn = 0; open > 0 || rig.opened < 40; turn++) {
            assert_in_range(turn, 0, MOST_TURNS);
            if (rig.opened < 40 && open < 12 && roll(4) == 0)
                open_stream(300 * KIB);
            open = take_turn();
            /* The last streams end on a tunnel whose GOAWAY is under way. */
            if (rig.opened == 40 && rig.ends[39][CLIENT].answered && rig.closed_tunnels == 0)
                h2_retire(rig.tunnels[seed % 2]->h2);
            int role = (int)roll(2);
            if (rig.closed_tunnels == 0 && roll(4) == 0 &&
                tunnel_mobility(rig.tunnels[role]) == MOBILITY_READY) {
                rebuild(role);
                rebuilds++;
            }
        }
        assert_all_arrived_and_both_closed();
        assert_in_range(rebuilds, 50, MOST_TURNS);
        assert_in_range(rig.cut_frames, 5, MOST_TURNS);
        assert_in_range(rig.backlogs, 5, MOST_TURNS);
    }
}

static void tunnel_retires_when_its_stream_ids_run_out(UNUSED void **state)
{
    connect_ends(1);
    struct tunnel *client = rig.tunnels[CLIENT];
    nghttp2_session_set_next_stream_id(client->h2->engine, INT32_MAX - 6);
    while (tunnel_has_room(client))
        open_stream(10 * KIB);
    assert_int_equal(rig.opened, 3);
    for (size_t turn = 0; take_turn() > 0; turn++)
        assert_in_range(turn, 0, MOST_TURNS);
    assert_all_arrived_and_both_closed();
}

int main(void)
{
    struct error error;
    REQUIRE(workers_start(0, &error));
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(busy_tunnel_survives_being_saved_and_rebuilt),
        cmocka_unit_test(tunnel_retires_when_its_stream_ids_run_out),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
