/* Pairs of applications on loopback TCP write, read, stall, finish and abort at random.
 *
 *   socket to socket:   application - relay - application
 *   through a tunnel:   application - relay - stream - relay - application
 *
 * With no abort, every byte arrives and then EOF. After one, the other application gets a prefix
 * and then a reset, unless the aborter's FIN had arrived: then it gets every byte and EOF. */
#include "base/clock.h"
#include "base/dice.h"
#include "base/name.h"
#include "flow/relay.h"
#include "test_certs.h"
#include "tunnel/tunnel.h"
#include "unit.h"

#include <errno.h>
#include <fcntl.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    CLIENT,
    SERVER,
    PAIRS = 90,
    MOST_BYTES = 700 * KIB, /* more than the buffers and windows of a path hold */
    PATIENCE_MS = 60000,
};

struct application {
    int fd; /* -1 once closed */
    size_t to_send;
    size_t sent;
    size_t received;
    size_t stalled_turns;
    size_t turns_to_abort; /* 0 for never */
    bool never_finishes;   /* so only the other's abort can end it */
    bool finished;
    bool aborted;
    bool aborted_after_fin_arrived;
    bool saw_eof;
    bool saw_reset;
    bool cannot_write; /* a reset came after the FIN */
};

struct hop {
    struct relay relay;
    enum reason reason;
    struct stream *unanswered;
};

struct pair {
    struct application applications[2];
    struct hop hops[2]; /* socket to socket, only the first is used */
};

static struct {
    uint64_t seed;
    uint64_t dice;
    int listener;
    struct tunnel_group group;
    struct tunnel *tunnels[2];
    struct pair pairs[PAIRS];
    size_t open_relays;
    struct byte_counts bytes;
    struct stalls stalls;
} rig;

/* Each direction sends a part of this, from an offset of its own. */
static uint8_t text[MOST_BYTES + 2 * PAIRS];

static size_t roll(size_t sides)
{
    return dice_next(&rig.dice) % sides;
}

#define EXPECT(condition, pair)                                                                    \
    if (!(condition))                                                                              \
    fail_msg("seed %d, pair %d: %s", (int)rig.seed, (int)((pair)-rig.pairs), #condition)

/* Returns our end, with the options that the daemon's have. */
static int connect_sockets(int *theirs, bool small_buffers)
{
    struct address address;
    union socket_address name;
    assert_true(socket_local_address(rig.listener, &address));
    *theirs = socket(AF_INET, SOCK_STREAM, 0);
    setsockopt(*theirs, SOL_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    if (small_buffers) {
        setsockopt(*theirs, SOL_TCP, TCP_MAXSEG, &(int){4000}, sizeof(int));
        setsockopt(*theirs, SOL_SOCKET, SO_RCVBUF, &(int){16000}, sizeof(int));
    }
    assert_int_equal(connect(*theirs, &name.any, address_to_socket(&address, &name)), 0);
    assert_int_equal(fcntl(*theirs, F_SETFL, O_NONBLOCK), 0);
    assert_int_equal(poll(&(struct pollfd){.fd = rig.listener, .events = POLLIN}, 1, PATIENCE_MS),
                     1);
    return accept4(rig.listener, NULL, NULL, SOCK_NONBLOCK);
}

static void on_done(struct relay *relay, enum reason reason, UNUSED const char *cause)
{
    struct hop *hop = CONTAINER_OF(relay, struct hop, relay);
    hop->reason = reason;
    hop->unanswered = NULL;
    relay_close(relay, reason);
    rig.open_relays--;
}

static void start(struct relay *relay)
{
    relay->series_bytes = &rig.bytes;
    relay_start(relay);
}

static void on_response(void *owner, unsigned status, UNUSED const char *baggage)
{
    struct hop *hop = owner;
    assert_int_equal(status, 200);
    relay_set_stream(&hop->relay, hop->unanswered);
    start(&hop->relay);
}

static void on_request(UNUSED void *owner, UNUSED struct tunnel *tunnel, struct stream *stream,
                       const struct connect_request *request)
{
    struct hop *hop = &rig.pairs[strtoul(request->authority + 2, NULL, 10)].hops[SERVER];
    hop->unanswered = stream;
    relay_set_stream(&hop->relay, stream);
}

static void open_tunnel(void)
{
    static const struct tunnel_handler handler = {.on_request = on_request};
    int client_fd;
    int server_fd = connect_sockets(&client_fd, rig.seed % 2);
    struct expected_peer peer = {.identity = name_intern("spiffe://td/ns/a/sa/b")};
    const struct credential *credential = test_credential(peer.identity);
    struct address address = {ip_loopback(true), 1};
    rig.tunnels[CLIENT] =
        tunnel_connect(client_fd, &address, tls_client_new(credential, &peer), &rig.group);
    rig.tunnels[SERVER] =
        tunnel_accept(server_fd, &address, tls_server_new(credential), &rig.group);
    credential_unref(credential);
    name_unref(peer.identity);
    tunnel_set_owner(rig.tunnels[SERVER], &handler, NULL);
    while (!h2_view(tunnel_h2(rig.tunnels[CLIENT])).is_settled)
        ev_run(worker_loop(), EVRUN_ONCE);
}

static size_t roll_size(size_t most)
{
    return roll(roll(2) ? most : 100);
}

static void open_pair(struct pair *pair)
{
    int fds[2];
    for (int role = CLIENT; role <= SERVER; role++) {
        pair->applications[role].to_send = roll(8) ? roll_size(MOST_BYTES) : 0;
        fds[role] = connect_sockets(&pair->applications[role].fd, roll(4));
        relay_init(&pair->hops[role].relay, on_done);
        pair->hops[role].relay.stall.stalls = &rig.stalls;
    }
    if (roll(3)) {
        size_t role = roll(2);
        pair->applications[role].turns_to_abort = 1 + roll(150);
        pair->applications[!role].never_finishes = roll(3) == 0;
    }
    struct hop *first = &pair->hops[CLIENT];
    relay_set_socket(&first->relay.local, fds[CLIENT]);
    if (!rig.tunnels[CLIENT]) {
        assert_true(relay_set_remote(&first->relay, fds[SERVER]));
        start(&first->relay);
        rig.open_relays++;
        return;
    }
    static const struct stream_handler handler = {.on_response = on_response};
    char authority[16];
    snprintf(authority, sizeof authority, "a:%d", (int)(pair - rig.pairs));
    relay_set_socket(&pair->hops[SERVER].relay.local, fds[SERVER]);
    first->unanswered =
        h2_open_stream(tunnel_h2(rig.tunnels[CLIENT]),
                       &(struct connect_request){.authority = authority}, &handler, first);
    assert_non_null(first->unanswered);
    rig.open_relays += 2;
}

static const uint8_t *text_of(const struct pair *pair, int role)
{
    return text + 2 * (pair - rig.pairs) + role;
}

static void on_error(struct application *application, int error)
{
    assert_true(error == EAGAIN || error == EPIPE || error == ECONNRESET);
    application->cannot_write |= error == EPIPE;
    application->saw_reset |= error == ECONNRESET;
}

static void write_some(struct pair *pair, int role)
{
    struct application *application = &pair->applications[role];
    size_t length = 1 + roll_size(200 * KIB);
    length = MIN(length, application->to_send - application->sent);
    if (length > 0) {
        ssize_t sent =
            send(application->fd, text_of(pair, role) + application->sent, length, MSG_NOSIGNAL);
        if (sent < 0)
            on_error(application, errno);
        else
            application->sent += (size_t)sent;
    } else if (!application->never_finishes && !application->finished) {
        application->finished = shutdown(application->fd, SHUT_WR) == 0;
    }
}

static void read_some(struct pair *pair, int role)
{
    static uint8_t bytes[200 * KIB];
    struct application *application = &pair->applications[role];
    ssize_t length = recv(application->fd, bytes, 1 + roll_size(sizeof bytes), 0);
    if (length < 0) {
        on_error(application, errno);
        return;
    }
    EXPECT(application->received + (size_t)length <= pair->applications[!role].sent, pair);
    EXPECT(memcmp(bytes, text_of(pair, !role) + application->received, (size_t)length) == 0, pair);
    application->received += (size_t)length;
    application->saw_eof |= length == 0;
    if (length == 0)
        application->cannot_write |= socket_poll(application->fd, 0) & POLLERR;
}

static void act(struct pair *pair, int role)
{
    struct application *application = &pair->applications[role];
    if (application->turns_to_abort > 0 && --application->turns_to_abort == 0) {
        application->aborted = true;
        application->aborted_after_fin_arrived =
            application->finished && socket_unacknowledged(application->fd) == 0;
        struct linger reset = {.l_onoff = 1};
        setsockopt(application->fd, SOL_SOCKET, SO_LINGER, &reset, sizeof reset);
    } else if (roll(2)) {
        write_some(pair, role);
    } else if (application->stalled_turns > 0) {
        application->stalled_turns--;
    } else {
        read_some(pair, role);
        application->stalled_turns = roll(6) ? 0 : roll(80);
    }
    if (application->aborted || application->saw_reset ||
        (application->saw_eof && (application->finished || application->cannot_write))) {
        close(application->fd);
        application->fd = -1;
    }
}

/* Returns how many applications are open. */
static size_t take_turn(size_t pair_count)
{
    size_t open = 0;
    for (struct pair *pair = rig.pairs; pair < rig.pairs + pair_count; pair++) {
        struct hop *server = &pair->hops[SERVER];
        if (server->unanswered && roll(4) == 0) {
            stream_respond(server->unanswered, 200, NULL);
            server->unanswered = NULL;
            start(&server->relay);
        }
        for (int role = CLIENT; role <= SERVER; role++) {
            if (pair->applications[role].fd >= 0)
                act(pair, role);
            open += pair->applications[role].fd >= 0;
        }
    }
    for (size_t turns = roll(3); turns > 0; turns--)
        ev_run(worker_loop(), EVRUN_NOWAIT);
    return open;
}

enum outcome {
    CLEAN,
    CUT,
    WHOLE_DESPITE_ABORT,
    OUTCOME_COUNT
};

static enum outcome judge(const struct pair *pair, int role)
{
    const struct application *reader = &pair->applications[role];
    const struct application *writer = &pair->applications[!role];
    if (!writer->aborted || writer->aborted_after_fin_arrived)
        EXPECT(reader->saw_eof && !reader->saw_reset, pair);
    if (!writer->aborted)
        EXPECT(!reader->cannot_write && pair->hops[role].reason == REASON_NONE, pair);
    if (reader->saw_eof)
        EXPECT(writer->finished && reader->received == writer->to_send, pair);
    return !writer->aborted ? CLEAN : reader->saw_eof ? WHOLE_DESPITE_ABORT : CUT;
}

static void run(uint64_t seed, bool tunnelled, size_t *outcomes)
{
    static const struct place own_place = {.namespace_fd = -1};
    memset(&rig, 0, sizeof rig);
    rig.seed = rig.dice = seed;
    stalls_init(&rig.stalls, &own_place, relay_look_at_stall);
    rig.listener = socket_listen(&PLACE_OWN, &(struct address){.ip = ip_loopback(true)},
                                 SOCK_STREAM, SOCKET_APPLICATION);
    if (tunnelled)
        open_tunnel();
    int64_t deadline_ms = clock_monotonic_ms() + PATIENCE_MS;
    for (size_t opened = 0, open = 0; opened < PAIRS || open > 0 || rig.open_relays > 0;) {
        if (opened < PAIRS && roll(2))
            open_pair(&rig.pairs[opened++]);
        open = take_turn(opened);
        if (clock_monotonic_ms() > deadline_ms)
            fail_msg("seed %d: %zu applications and %zu relays hang", (int)seed, open,
                     rig.open_relays);
        if (opened == PAIRS && open < PAIRS / 4)
            usleep(50); /* most of those wait for a patrol */
    }
    for (const struct pair *pair = rig.pairs; pair < rig.pairs + PAIRS; pair++)
        for (int role = CLIENT; role <= SERVER; role++)
            if (!pair->applications[role].aborted)
                outcomes[judge(pair, role)]++;
    for (struct pair *pair = rig.pairs; pair < rig.pairs + PAIRS; pair++)
        relay_free(&pair->hops[CLIENT].relay);

    for (int role = CLIENT; tunnelled && role <= SERVER; role++) {
        assert_int_equal(h2_view(tunnel_h2(rig.tunnels[role])).stream_count, 0);
        tunnel_fail(rig.tunnels[role], REASON_STOPPED, "the test is over");
    }
    ev_run(worker_loop(), EVRUN_NOWAIT);
    close(rig.listener);
    stalls_stop(&rig.stalls);
    queue_release_stock();
    assert_int_equal(queue_total_bytes(), 0);
}

/* RELAY_SEEDS=100 searches longer. The kernel's timing varies, so a seed is no exact replay. */
static void run_seeds(bool tunnelled)
{
    const char *wanted = getenv("RELAY_SEEDS");
    size_t outcomes[OUTCOME_COUNT] = {0};
    for (uint64_t seed = 1; seed <= (wanted ? strtoul(wanted, NULL, 10) : 3); seed++)
        run(seed, tunnelled, outcomes);
    for (size_t i = 0; i < OUTCOME_COUNT; i++)
        assert_in_range(outcomes[i], 10, SIZE_MAX);
}

static void socket_to_socket_keeps_the_meaning_of_tcp(UNUSED void **state)
{
    run_seeds(false);
}

static void tunnel_keeps_the_meaning_of_tcp(UNUSED void **state)
{
    run_seeds(true);
}

int main(void)
{
    struct error error;
    REQUIRE(workers_start(0, &error));
    for (uint64_t i = 0, dice = 0; i < sizeof text; i++)
        text[i] = (uint8_t)dice_next(&dice);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(socket_to_socket_keeps_the_meaning_of_tcp),
        cmocka_unit_test(tunnel_keeps_the_meaning_of_tcp),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
