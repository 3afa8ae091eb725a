#include "telemetry/series.h"

#include "base/clock.h"
#include "base/hash_index.h"
#include "base/margin.h"
#include "io/worker.h"
#include "settings/settings.h"
#include "telemetry/counters.h"

#include <pthread.h>

struct key {
    uintptr_t kind;
    struct labels labels;
};

struct series {
    struct key key;
    uint32_t hash;
    struct payer payer;
    atomic_uint tallies; /* grows only under the lock */
    /* The rest is the control thread's, which lends it to one worker at a time. */
    LIST_ENTRY(series) link;
    bool listed;
    union counts totals;
    struct subjects subjects;
    int64_t used_ms;
};

struct tally {
    struct margin before;
    union counts counts;
    struct series *series;
    struct subjects subjects; /* the latest ones */
    size_t users;
    LIST_ENTRY(tally) link;
    struct margin after;
};

/* Taken when a worker first counts for a series since the last collection, and to remove one. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct hash_index all_series;
/* Those that were collected at least once. The control thread reads them without the lock. */
static LIST_HEAD(, series) listed[SERIES_KIND_COUNT];
static size_t listed_count[SERIES_KIND_COUNT];

static _Thread_local struct hash_index own_index;
static _Thread_local LIST_HEAD(, tally) own_tallies;
static _Thread_local struct tally overflow;

static void subjects_set(struct subjects *held, const struct subjects *wanted)
{
    if (memcmp(held, wanted, sizeof *held) == 0)
        return;
    struct subjects old = *held;
    *held = (struct subjects){workload_ref(wanted->source), workload_ref(wanted->destination),
                              service_ref(wanted->service)};
    workload_unref(old.source);
    workload_unref(old.destination);
    service_unref(old.service);
}

static struct series *find_or_add_series(const struct key *key, uint32_t hash,
                                         const struct payer *payer, enum quota_result *refusal)
{
    struct series *series;
    for (size_t position = 0; (series = hash_index_find(&all_series, hash, &position));)
        if (memcmp(&series->key, key, sizeof *key) == 0)
            return series;
    *refusal = quota_take(payer, all_series.count, settings.metrics_max_series);
    if (*refusal != QUOTA_TAKEN)
        return NULL;
    series = calloc(1, sizeof *series);
    if (!series || !hash_index_add(&all_series, hash, series)) {
        quota_return(payer);
        free(series);
        return NULL;
    }
    series->payer = *payer;
    series->key = *key;
    series->hash = hash;
    labels_ref(&key->labels);
    return series;
}

static struct tally *find_or_add_tally(const struct key *key, const struct payer *payer,
                                       enum quota_result *refusal)
{
    uint32_t hash = hash_bytes(key, sizeof *key);
    struct tally *tally;
    for (size_t position = 0; (tally = hash_index_find(&own_index, hash, &position));)
        if (memcmp(&tally->series->key, key, sizeof *key) == 0)
            return tally;
    /* The tally comes first, since a series without one would never be listed or freed. */
    tally = calloc(1, sizeof *tally);
    if (tally && hash_index_add(&own_index, hash, tally)) {
        pthread_mutex_lock(&lock);
        tally->series = find_or_add_series(key, hash, payer, refusal);
        if (tally->series)
            tally->series->tallies++;
        pthread_mutex_unlock(&lock);
        if (tally->series) {
            LIST_INSERT_HEAD(&own_tallies, tally, link);
            return tally;
        }
        hash_index_remove(&own_index, hash, tally);
    }
    free(tally);
    return NULL;
}

union counts *series_acquire(enum series_kind kind, const struct labels *labels,
                             const struct subjects *subjects, struct payer payer)
{
    enum quota_result refusal = QUOTA_FULL;
    struct tally *tally = find_or_add_tally(&(struct key){kind, *labels}, &payer, &refusal);
    if (!tally && refusal == QUOTA_TOO_MANY_CLAIMS)
        return NULL;
    if (tally) {
        subjects_set(&tally->subjects, subjects);
    } else {
        tally = &overflow;
        counters[COUNTER_SERIES_OVERFLOW]++;
    }
    tally->users++;
    return &tally->counts;
}

union counts *series_acquire_like(const union counts *other, const struct subjects *subjects)
{
    const struct series *series = CONTAINER_OF(other, struct tally, counts)->series;
    if (series)
        return series_acquire(series->key.kind, &series->key.labels, subjects, series->payer);
    overflow.users++;
    return &overflow.counts;
}

void series_release(union counts *counts)
{
    CONTAINER_OF(counts, struct tally, counts)->users--;
}

void series_collect_own(int64_t now_ms)
{
    struct tally *next;
    for (struct tally *tally = LIST_FIRST(&own_tallies); tally; tally = next) {
        next = LIST_NEXT(tally, link);
        struct series *series = tally->series;
        if (!series->listed) {
            series->listed = true;
            LIST_INSERT_HEAD(&listed[series->key.kind], series, link);
            listed_count[series->key.kind]++;
        }
        for (size_t i = 0; i < ARRAY_LENGTH(series->totals.all); i++)
            series->totals.all[i] += tally->counts.all[i];
        tally->counts = (union counts){0};
        series->used_ms = now_ms;
        subjects_set(&series->subjects, &tally->subjects);
        if (tally->users == 0) {
            LIST_REMOVE(tally, link);
            hash_index_remove(&own_index, series->hash, tally);
            subjects_set(&tally->subjects, &(struct subjects){0});
            series->tallies--;
            free(tally);
        }
    }
}

/* The record itself, or a newer one in its place. Records made from baggage have no key. */
static bool is_in_mesh(const struct record *record)
{
    if (record->held || !*record->key)
        return record->held;
    bool found = mesh_find_record(mesh_lock(), record->kind, record->origin, record->key);
    mesh_unlock();
    return found;
}

static bool subjects_remain(const struct subjects *subjects)
{
    return (subjects->source || subjects->destination) &&
           (!subjects->source || is_in_mesh(&subjects->source->record)) &&
           (!subjects->destination || is_in_mesh(&subjects->destination->record)) &&
           (!subjects->service || is_in_mesh(&subjects->service->record));
}

/* A worker may have begun a tally since the last collection. */
static void remove_if_unused(struct series *series)
{
    pthread_mutex_lock(&lock);
    bool unused = series->tallies == 0;
    if (unused) {
        hash_index_remove(&all_series, series->hash, series);
        quota_return(&series->payer);
    }
    pthread_mutex_unlock(&lock);
    if (!unused)
        return;
    LIST_REMOVE(series, link);
    listed_count[series->key.kind]--;
    labels_unref(&series->key.labels);
    subjects_set(&series->subjects, &(struct subjects){0});
    free(series);
}

void series_expire(int64_t now_ms)
{
    for (enum series_kind kind = 0; kind < SERIES_KIND_COUNT; kind++) {
        struct series *next;
        for (struct series *series = LIST_FIRST(&listed[kind]); series; series = next) {
            next = LIST_NEXT(series, link);
            if (now_ms - series->used_ms >= settings.metrics_expiry_ms &&
                !subjects_remain(&series->subjects))
                remove_if_unused(series);
        }
    }
}

size_t series_count(void)
{
    pthread_mutex_lock(&lock);
    size_t count = all_series.count;
    pthread_mutex_unlock(&lock);
    return count;
}

static void collect_on_worker(void *now_ms)
{
    series_collect_own(*(int64_t *)now_ms);
}

void series_refresh(void)
{
    if (series_count() == 0)
        return;
    int64_t now_ms = clock_monotonic_ms();
    workers_call(collect_on_worker, &now_ms);
    series_expire(now_ms);
}

static void on_refresh_due(struct ev_loop *loop UNUSED, ev_timer *timer UNUSED, int events UNUSED)
{
    series_refresh();
}

bool series_start(struct error *error)
{
    static ev_timer timer;
    if (!labels_drop(settings.metrics_dropped_labels, error))
        return error_prefix(error, "metricsDroppedLabels (HBONED_METRICS_DROPPED_LABELS)");
    /* Series must also expire on a node that nobody scrapes. */
    double period = clock_seconds(MAX(settings.metrics_expiry_ms / 2, 1000));
    ev_timer_init(&timer, on_refresh_due, period, period);
    ev_timer_start(worker_loop(), &timer);
    return true;
}

struct series_row *series_rows(enum series_kind kind, size_t *count)
{
    struct series_row *rows = calloc(listed_count[kind] + 1, sizeof *rows);
    *count = 0;
    if (!rows)
        return NULL;
    struct series *series;
    LIST_FOREACH (series, &listed[kind], link) {
        rows[(*count)++] =
            (struct series_row){.labels = series->key.labels, .totals = series->totals};
        labels_ref(&series->key.labels);
    }
    return rows;
}

void series_rows_free(struct series_row *rows, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        labels_unref(&rows[i].labels);
        buffer_free(&rows[i].text);
    }
    free(rows);
}
