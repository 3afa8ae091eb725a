/* A whole tunnel in either role, fed plaintext frames, while the owners of its streams read, write,
 * finish and abort at random. They check what stream.h promises them. */
#include "base/dice.h"
#include "base/log.h"
#include "base/name.h"
#include "fuzz.h"
#include "tunnel/internal.h"

#include <unistd.h>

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

static struct {
    uint64_t dice;
    struct tunnel *tunnel; /* NULL once closed */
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
    REQUIRE(!end->ended && (end->answered || rig.tunnel->is_server));
    end->held += length;
    maybe_close_one();
}

static void on_end(void *owner)
{
    struct end *end = living(owner);
    REQUIRE(!end->ended && (end->answered || rig.tunnel->is_server));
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

static const struct stream_handler stream_handler = {on_response, on_data, on_end, on_reset, pull};

static struct end *free_end(void)
{
    for (struct end *end = rig.ends; end < rig.ends + MOST_ENDS; end++)
        if (!end->stream)
            return end;
    return NULL;
}

static void on_request(UNUSED void *owner, UNUSED struct tunnel *tunnel, struct stream *stream,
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

static void on_closed(UNUSED void *owner, UNUSED struct tunnel *tunnel, UNUSED enum reason reason,
                      UNUSED const char *cause)
{
    REQUIRE(rig.tunnel);
    rig.tunnel = NULL;
    for (struct end *end = rig.ends; end < rig.ends + MOST_ENDS; end++)
        REQUIRE(!end->stream || end->was_reset || (end->ended && end->finished));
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
    } else if (rig.tunnel->is_server) {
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
    if (end && !rig.tunnel->is_server && tunnel_has_room(rig.tunnel))
        end->stream = tunnel_open_stream(rig.tunnel, &(struct connect_request){.authority = "a:1"},
                                         &stream_handler, end);
    if (roll(100) == 0)
        tunnel_retire(rig.tunnel);
    ev_run(worker_loop(), EVRUN_NOWAIT);
}

/* One handshake serves every input: its result is saved, and restored for each. */
static void shake_hands(struct buffer *saved)
{
    struct error error;
    REQUIRE(workers_start(0, &error) && log_set_filter("off", false, &error));
    struct expected_peer peer = {.identity = name_intern("spiffe://td/ns/a/sa/b")};
    const struct credential *credential = test_credential(peer.identity);
    struct tls_session *ends[] = {tls_client_new(credential, &peer), tls_server_new(credential)};
    for (int flight = 0; flight < 3; flight++) {
        static uint8_t wire[TLS_MOST_RECORD], plain[TLS_MOST_RECORD];
        struct queue output = {0};
        size_t consumed, produced;
        REQUIRE(tls_take_output(ends[flight % 2], &output));
        size_t length = queue_take(&output, wire, sizeof wire);
        REQUIRE(tls_open(ends[1 - flight % 2], wire, length, &consumed, plain, &produced) ==
                TLS_OK);
    }
    REQUIRE(tls_save(ends[1], saved));
    tls_free(ends[0]);
    tls_free(ends[1]);
    credential_unref(credential);
    name_unref(peer.identity);
}

/* The first byte picks the role, and the second the cuts and what the owners do. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const struct tunnel_handler handler = {.on_request = on_request, .on_closed = on_closed};
    static struct buffer saved;
    if (size < 2)
        return 0;
    if (!saved.data)
        shake_hands(&saved);
    int fds[2];
    struct error error;
    REQUIRE(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, fds) == 0);
    rig.dice = data[1];
    rig.tunnel =
        tunnel_new(fds[0], data[0] % 2, tls_restore(saved.data, saved.length, &error), NULL);
    REQUIRE(rig.tunnel);
    tunnel_set_owner(rig.tunnel, &handler, NULL);
    tunnel_on_established(rig.tunnel);
    take_turn();
    for (size_t done = 2; done < size && rig.tunnel;) {
        size_t length = 1 + roll(30 + size / 16);
        length = MIN(length, size - done);
        uint8_t *piece = malloc(length); /* the session may write to it */
        REQUIRE(piece);
        session_receive(rig.tunnel, memcpy(piece, data + done, length), length);
        free(piece);
        done += length;
        take_turn();
    }
    close(fds[1]);
    while (rig.tunnel)
        ev_run(worker_loop(), EVRUN_NOWAIT);
    for (struct end *end = rig.ends; end < rig.ends + MOST_ENDS; end++)
        close_end(end);
    ev_run(worker_loop(), EVRUN_NOWAIT);
    return 0;
}
