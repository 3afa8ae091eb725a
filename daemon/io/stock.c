#include "io/stock.h"

#include "io/request.h"
#include "io/worker.h"

enum {
    BATCH_LASTS_MS = 50, /* at the rate of the last one */
    STOCK_KEPT_MS = 200,
    ROOM_PER_SOCKET = 4, /* so that a stock does not take what its pod's last flows need */
    BUSY_BATCH = 8,      /* from here on the next is ordered when half of one is left */
};

/* For one thread, pod and kind. There are only as many as have been in use for a moment. */
struct stock {
    LIST_ENTRY(stock) listed;
    uint32_t number;
    enum socket_kind kind;
    struct share *share; /* held, since an order may outlast its pod */
    ev_timer expiry;
    int64_t ordered_ms;
    size_t batch;
    size_t count;
    bool is_ordered;
    int cause;                         /* an errno value: why the last order gave no more */
    int fds[2 * REQUEST_MOST_SOCKETS]; /* charged to the share already */
};

static _Thread_local LIST_HEAD(, stock) stocks;

static void on_expiry(UNUSED struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    struct stock *stock = CONTAINER_OF(timer, struct stock, expiry);
    if (stock->is_ordered)
        request_collect();
    while (stock->count > 0)
        share_close(stock->fds[--stock->count]);
    share_free(stock->share);
    LIST_REMOVE(stock, listed);
    free(stock);
}

static struct stock *find_or_add(const struct place *place, enum socket_kind kind)
{
    struct stock *stock = NULL;
    LIST_FOREACH (stock, &stocks, listed)
        if (stock->number == place->number && stock->kind == kind && stock->share == place->share)
            return stock;
    if (!(stock = calloc(1, sizeof *stock)))
        return NULL;
    *stock =
        (struct stock){.number = place->number, .kind = kind, .share = share_hold(place->share)};
    ev_init(&stock->expiry, on_expiry);
    LIST_INSERT_HEAD(&stocks, stock, listed);
    return stock;
}

/* It at most doubles, so that two dials in a row are not taken for a flood. */
static size_t next_batch(const struct stock *stock)
{
    size_t lasted_ms = (size_t)MAX(worker_now_ms() - stock->ordered_ms, 1);
    size_t at_that_rate = stock->batch * BATCH_LASTS_MS / lasted_ms;
    size_t most = MIN(share_room(stock->share) / ROOM_PER_SOCKET, REQUEST_MOST_SOCKETS);
    return MAX(MIN(MIN(at_that_rate, 2 * stock->batch), most), 1);
}

static void on_made(void *context, int failure, struct descriptors *made)
{
    struct stock *stock = context;
    stock->is_ordered = false;
    stock->cause = failure ?: made->fds.failed ? ENOMEM : EMFILE;
    for (uint32_t number = 1; number <= MIN(descriptors_count(made), stock->batch); number++) {
        int fd = descriptors_take(made, number);
        if (share_take(stock->share, fd))
            stock->fds[stock->count++] = fd;
        else
            share_close(fd);
    }
}

static void order(struct stock *stock)
{
    stock->batch = next_batch(stock);
    stock->ordered_ms = worker_now_ms();
    worker_start_timer(&stock->expiry, STOCK_KEPT_MS);
    struct request request = {REQUEST_SOCKETS, stock->number, stock->kind,
                              .count = (uint32_t)stock->batch};
    stock->is_ordered = request_ahead(request, on_made, stock);
    stock->cause = errno;
}

int stock_take(const struct place *place, enum socket_kind kind)
{
    int fd = -1;
    if (!requests_are_open())
        return socket_make(place, kind, &fd, 1) == 1 ? fd : -1;
    struct stock *stock = find_or_add(place, kind);
    if (!stock)
        return -1;
    size_t low_count = stock->batch >= BUSY_BATCH ? stock->batch / 2 : 0;
    if (!stock->is_ordered && stock->count <= low_count)
        order(stock);
    if (stock->count == 0)
        request_collect();
    if (stock->count > 0)
        return stock->fds[--stock->count];
    errno = stock->cause;
    return -1;
}
