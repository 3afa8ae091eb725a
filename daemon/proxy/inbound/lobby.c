#include "proxy/inbound/lobby.h"

#include "base/hash_index.h"
#include "process/budget.h"
#include "settings/settings.h"

#include <pthread.h>

enum {
    /* A peer can make a handshake take about this much. All together take no more than the buffer
     * budget does, and a small part of the descriptors. */
    HANDSHAKE_MOST_BYTES = 128 * 1024,
    DESCRIPTOR_DIVISOR = 8,
    LEAST_SEATS = 128,
    SOURCE_COUNTS = 4096, /* a collision only makes a source look busier */
    CANDIDATES = 32,
    V6_NETWORK_BYTES = 8, /* a host may have all addresses of its /64 */
};

/* Outlasts its guest while an eviction is on its way. */
struct lobby_seat {
    struct lobby_guest *guest; /* its worker's alone. NULL once it has left */
    struct worker *worker;
    struct task eviction;
    const char *cause;
    struct room *room; /* NULL once evicted */
    unsigned *source_count;
    TAILQ_ENTRY(lobby_seat) in_room;
    TAILQ_ENTRY(lobby_seat) in_node;
};

/* A pod's, while it has any guest. */
struct room {
    TAILQ_HEAD(, lobby_seat) seats; /* oldest first */
    unsigned count;
    char uid[];
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct hash_index rooms;
static TAILQ_HEAD(, lobby_seat) all_seats = TAILQ_HEAD_INITIALIZER(all_seats);
static size_t seat_count;
static unsigned source_counts[SOURCE_COUNTS];

static size_t most_seats(void)
{
    return MAX(MIN(budget_bytes() / HANDSHAKE_MOST_BYTES, shares_limit() / DESCRIPTOR_DIVISOR),
               LEAST_SEATS);
}

static void vacate(struct lobby_seat *seat)
{
    struct room *room = seat->room;
    seat->room = NULL;
    TAILQ_REMOVE(&room->seats, seat, in_room);
    TAILQ_REMOVE(&all_seats, seat, in_node);
    seat_count--;
    --*seat->source_count;
    if (--room->count > 0)
        return;
    hash_index_remove(&rooms, hash_text(room->uid), room);
    free(room);
}

static void on_eviction(struct task *task)
{
    struct lobby_seat *seat = CONTAINER_OF(task, struct lobby_seat, eviction);
    if (seat->guest)
        seat->guest->on_evicted(seat->guest, seat->cause);
    free(seat);
}

static unsigned blame_of(const struct lobby_seat *seat)
{
    return *seat->source_count + seat->room->count;
}

/* Among the oldest of `room` or, without one, of the node. */
static void evict_one(struct room *room, const char *cause)
{
    struct lobby_seat *seat = room ? TAILQ_FIRST(&room->seats) : TAILQ_FIRST(&all_seats);
    struct lobby_seat *worst = seat;
    assert(worst);
    for (int i = 0; seat && i < CANDIDATES; i++) {
        if (blame_of(seat) > blame_of(worst))
            worst = seat;
        seat = room ? TAILQ_NEXT(seat, in_room) : TAILQ_NEXT(seat, in_node);
    }
    vacate(worst);
    worst->cause = cause;
    worker_post(worst->worker, &worst->eviction);
}

static void take_seat(struct lobby_seat *seat, struct room *room)
{
    if (room->count++ == 0)
        TAILQ_INIT(&room->seats);
    seat->room = room;
    TAILQ_INSERT_TAIL(&room->seats, seat, in_room);
    TAILQ_INSERT_TAIL(&all_seats, seat, in_node);
    seat_count++;
    ++*seat->source_count;
    if (room->count > settings.pod_max_handshakes)
        evict_one(room, "the pod has too many unfinished handshakes");
    else if (seat_count > most_seats())
        evict_one(NULL, "the node has too many unfinished handshakes");
}

bool lobby_enter(struct lobby_guest *guest, const struct pod *pod, const struct ip *source)
{
    struct lobby_seat *seat = malloc(sizeof *seat);
    if (!seat)
        return false;
    uint32_t hash = hash_bytes(source, ip_is_v4(source) ? sizeof *source : V6_NETWORK_BYTES);
    *seat = (struct lobby_seat){guest, worker_self(), .eviction.run = on_eviction,
                                .source_count = &source_counts[hash % SOURCE_COUNTS]};
    pthread_mutex_lock(&lock);
    struct room *room = hash_index_intern(&rooms, pod->uid, offsetof(struct room, uid));
    bool is_seated = room != NULL;
    if (room)
        take_seat(seat, room);
    pthread_mutex_unlock(&lock);
    if (is_seated)
        guest->seat = seat;
    else
        free(seat);
    return is_seated;
}

void lobby_leave(struct lobby_guest *guest)
{
    struct lobby_seat *seat = guest->seat;
    seat->guest = NULL;
    pthread_mutex_lock(&lock);
    bool is_evicted = !seat->room;
    if (!is_evicted)
        vacate(seat);
    pthread_mutex_unlock(&lock);
    if (!is_evicted)
        free(seat);
}
