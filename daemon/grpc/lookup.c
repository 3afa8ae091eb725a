#include "grpc/lookup.h"

#include "io/request.h"
#include "io/worker.h"
#include "process/carrier.h"

#include <pthread.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, lookup) lookups;
static bool is_delivery_posted;

void lookup_cancel(struct lookup *lookup)
{
    pthread_mutex_lock(&lock);
    if (lookup->number != 0)
        LIST_REMOVE(lookup, listed);
    lookup->number = 0;
    pthread_mutex_unlock(&lock);
}

static struct lookup *next_answered(void)
{
    pthread_mutex_lock(&lock);
    struct lookup *lookup = LIST_FIRST(&lookups);
    while (lookup && !lookup->is_answered)
        lookup = LIST_NEXT(lookup, listed);
    /* While this task runs, it must not be posted again. */
    is_delivery_posted = lookup != NULL;
    pthread_mutex_unlock(&lock);
    return lookup;
}

static void deliver(UNUSED struct task *task)
{
    for (struct lookup *lookup = NULL; (lookup = next_answered());) {
        lookup_cancel(lookup);
        lookup->done(lookup->context, lookup->ips, lookup->count, lookup->failure);
    }
}

bool lookup_answer(uint32_t number, size_t count, const uint8_t *tail, size_t length)
{
    static struct task delivery = {.run = deliver};
    if (count > RESOLVER_MOST_ADDRESSES || (count > 0 && length != count * sizeof(struct ip)))
        return false;
    pthread_mutex_lock(&lock);
    struct lookup *lookup = LIST_FIRST(&lookups);
    while (lookup && (lookup->number != number || lookup->is_answered))
        lookup = LIST_NEXT(lookup, listed);
    if (lookup) {
        lookup->is_answered = true;
        lookup->count = count;
        if (count > 0)
            memcpy(lookup->ips, tail, length);
        else
            memcpy(lookup->failure, tail, MIN(length, sizeof lookup->failure - 1));
        if (!is_delivery_posted)
            worker_post(worker_control(), &delivery);
        is_delivery_posted = true;
    }
    pthread_mutex_unlock(&lock);
    return lookup != NULL;
}

void lookup_start(struct lookup *lookup, const char *hostname, resolver_done *done, void *context)
{
    static uint32_t last_number;
    static const char failure[] = "the carrier is not there, or lacks memory";
    uint32_t number = ++last_number ?: ++last_number;
    pthread_mutex_lock(&lock);
    *lookup = (struct lookup){done, context, .number = number};
    LIST_INSERT_HEAD(&lookups, lookup, listed);
    pthread_mutex_unlock(&lock);
    struct message order = {ORDER_RESOLVE, .numbers = {number},
                            .bytes = {strlen(hostname) + 1, (uint8_t *)hostname}};
    if (carrier_try(&order, NULL, false) != ORDER_DONE)
        lookup_answer(number, 0, (const uint8_t *)failure, sizeof failure);
}

static void on_resolved(void *number, const struct ip *ips, size_t count, const char *failure)
{
    request_make(&(struct request_call){
        {REQUEST_RESOLVED, (uint32_t)(uintptr_t)number, .count = (uint32_t)count},
        .tail = count > 0 ? (struct iovec){(void *)ips, count * sizeof *ips}
                          : (struct iovec){(void *)failure, strlen(failure)}});
}

enum order_outcome lookup_resolve(struct message *order, UNUSED struct message *answer)
{
    void *number = (void *)(uintptr_t)order->numbers[0]; /* NOLINT(performance-no-int-to-ptr) */
    return resolver_lookup((const char *)order->bytes.data, on_resolved, number) ? ORDER_DONE
                                                                                 : ORDER_NO_ROOM;
}
