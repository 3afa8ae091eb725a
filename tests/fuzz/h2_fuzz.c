/* A session in either role, fed frames, while the owners of its streams read, write, finish and
 * abort at random. They check what stream.h promises them, and that the output is whole frames. */
#include "base/dice.h"
#include "base/task.h"
#include "fuzz.h"
#include "h2/framer.h"
#include "h2/session.h"

enum {
    MOST_ENDS = 8
};

struct end {
    struct stream *stream;
    size_t held;
    bool answered;
    bool finished;
    bool ended;
    bool was_reset;
};

static struct rig {
    uint64_t dice;
    int64_t now_us;
    bool is_server;
    bool is_closed;
    struct h2_session *session;
    struct framer output;
    struct end ends[MOST_ENDS];
} rig;

static size_t roll(size_t sides)
{
    return dice_next(&rig.dice) % sides;
}

static struct end *living(void *owner)
{
    struct end *end = owner;
    REQUIRE(end->stream && !end->was_reset);
    return end;
}

static void close_end(struct end *end)
{
    stream_close(end->stream, REASON_RESET);
    *end = (struct end){0};
}

/* A callback may close any stream. */
static void maybe_close_one(void)
{
    if (roll(16) == 0)
        close_end(&rig.ends[roll(MOST_ENDS)]);
}

static void on_response(void *owner, unsigned status, UNUSED const char *baggage)
{
    struct end *end = living(owner);
    REQUIRE(!end->answered && !end->ended);
    end->answered = true;
    if (status != 200)
        close_end(end);
    maybe_close_one();
}

static void on_data(void *owner, UNUSED const uint8_t *bytes, size_t length)
{
    struct end *end = living(owner);
    REQUIRE(!end->ended && (end->answered || rig.is_server));
    end->held += length;
    maybe_close_one();
}

static void on_end(void *owner)
{
    struct end *end = living(owner);
    REQUIRE(!end->ended && (end->answered || rig.is_server));
    end->ended = true;
    maybe_close_one();
}

static void on_reset(void *owner, UNUSED enum reason reason, const char *cause)
{
    REQUIRE(cause[0]);
    living(owner)->was_reset = true;
    maybe_close_one();
}

static size_t pull(void *owner, const struct iovec *vectors, UNUSED int count, size_t room)
{
    struct end *end = living(owner);
    REQUIRE(end->answered && !end->finished && room > 0);
    size_t length = roll(100);
    length = MIN(length, vectors->iov_len);
    memset(vectors->iov_base, 'x', length);
    return length;
}

static const struct stream_handler stream_handler = {on_response, on_data, on_end,
                                                     on_reset,    pull,    NULL};

static struct end *free_end(void)
{
    for (struct end *end = rig.ends; end < rig.ends + MOST_ENDS; end++)
        if (!end->stream)
            return end;
    return NULL;
}

static void on_request(UNUSED void *owner, struct stream *stream,
                       const struct connect_request *request)
{
    REQUIRE(request->authority && !strpbrk(request->authority, "\r\n"));
    struct end *end = free_end();
    if (!end) {
        stream_close(stream, REASON_OVERLOADED);
        return;
    }
    end->stream = stream;
    stream_set_owner(stream, &stream_handler, end);
}

static void close_session(UNUSED void *owner, const char *cause)
{
    REQUIRE(!rig.is_closed && cause[0]);
    rig.is_closed = true;
    h2_close(rig.session, REASON_HTTP2, cause);
    for (struct end *end = rig.ends; end < rig.ends + MOST_ENDS; end++)
        REQUIRE(!end->stream || end->was_reset || (end->ended && end->finished));
}

static void on_settings(UNUSED void *owner, UNUSED bool is_first)
{
    maybe_close_one();
}

static void take_note(UNUSED void *owner)
{
}

static void on_wide_credit(UNUSED void *owner, UNUSED uint32_t round_trip_us)
{
}

static void on_small_message(void)
{
}

static bool is_crowded(void)
{
    return rig.is_server;
}

static uint32_t least_round_trip_us(UNUSED void *owner)
{
    return 50;
}

static bool is_blocked(UNUSED void *owner)
{
    return roll(4) == 0;
}

static int64_t now_us(void)
{
    return rig.now_us += (int64_t)roll(1000);
}

static void act(struct end *end)
{
    if (end->was_reset || roll(32) == 0) {
        close_end(end);
    } else if (end->answered) {
        stream_consume(end->stream, end->held);
        end->held = 0;
        end->finished |= roll(8) == 0;
        if (end->finished)
            stream_finish(end->stream);
        else
            stream_wake(end->stream);
    } else if (rig.is_server) {
        end->answered = roll(8) > 0;
        stream_respond(end->stream, end->answered ? 200 : 503, "k=v");
        if (!end->answered)
            close_end(end);
    }
}

static void take_turn(void)
{
    for (struct end *end = rig.ends; end < rig.ends + MOST_ENDS; end++)
        if (end->stream && roll(2))
            act(end);
    struct end *end = free_end();
    struct h2_view view = h2_view(rig.session);
    if (end && !rig.is_server && !rig.is_closed && view.retirement == RETIREMENT_NONE &&
        view.stream_count < view.peer_most_streams)
        end->stream = h2_open_stream(rig.session, &(struct connect_request){.authority = "a:1"},
                                     &stream_handler, end);
    if (roll(100) == 0)
        h2_retire(rig.session);
    if (roll(50) == 0)
        h2_set_narrow(rig.session, roll(2));
    tasks_run_deferred();

    static uint8_t bytes[64 * KIB];
    CBS output, piece;
    CBS_init(&output, bytes, h2_take_output(rig.session, bytes, sizeof bytes));
    while (CBS_len(&output) > 0)
        REQUIRE(framer_next(&rig.output, &output, &piece) != FRAMER_ERROR);
}

/* The first byte picks the role, and the second the cuts and what the owners do. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const struct h2_handler handler = {
        on_request,     on_settings, close_session,       take_note,        take_note,  take_note,
        on_wide_credit, is_blocked,  least_round_trip_us, on_small_message, is_crowded, now_us};
    if (size < 2)
        return 0;
    rig = (struct rig){.dice = data[1], .now_us = 1, .is_server = data[0] % 2};
    framer_init(&rig.output, !rig.is_server, 16 * MIB - 1);
    rig.session =
        h2_new(rig.is_server, (struct h2_settings){8 * MIB, 16 * MIB, MIB, 200}, 1, &handler, NULL);
    REQUIRE(rig.session && h2_start(rig.session));
    take_turn();
    for (size_t done = 2; done < size && !rig.is_closed;) {
        size_t length = 1 + roll(30 + size / 16);
        length = MIN(length, size - done);
        uint8_t *piece = malloc(length); /* the session may write to it */
        REQUIRE(piece);
        h2_receive(rig.session, memcpy(piece, data + done, length), length);
        free(piece);
        done += length;
        take_turn();
    }
    if (!rig.is_closed)
        close_session(NULL, "the input is over");
    for (struct end *end = rig.ends; end < rig.ends + MOST_ENDS; end++)
        close_end(end);
    tasks_run_deferred();
    h2_free(rig.session);
    framer_free(&rig.output);
    return 0;
}
