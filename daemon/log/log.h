/* Structured log lines on stdout. Callers only queue a line: one thread writes them, and lines are
 * dropped and counted when it falls behind. Any thread may log. Values are escaped, so text from
 * peers can be passed as it is. */
#pragma once

#include "base/clock.h"
#include "base/error.h"

#include <stdatomic.h>

enum log_level {
    LOG_OFF,
    LOG_ERROR,
    LOG_WARN,
    LOG_INFO,
    LOG_DEBUG,
    LOG_TRACE
};

/* What a filter such as "info,access=off" selects by. */
enum log_target {
    LOG_ACCESS,
    LOG_ADMIN,
    LOG_APP,
    LOG_AUTHZ,
    LOG_CONFIG,
    LOG_DNS,
    LOG_FRAME,
    LOG_HANDOVER,
    LOG_IDENTITY,
    LOG_INPOD,
    LOG_PROXY,
    LOG_TLS,
    LOG_TUNNEL,
    LOG_XDS,
    LOG_TARGET_COUNT,
};

struct log_field {
    const char *key;
    enum {
        LOG_FIELD_TEXT,
        LOG_FIELD_BARE,
        LOG_FIELD_NUMBER
    } kind;
    const char *text; /* NULL leaves a text field out */
    uint64_t number;
};

#define LOG_TEXT(key, value) ((struct log_field){key, LOG_FIELD_TEXT, value, 0})
/* Text that we made and that needs no quotes in plain form, such as an address. */
#define LOG_BARE(key, value) ((struct log_field){key, LOG_FIELD_BARE, value, 0})
#define LOG_NUMBER(key, value) ((struct log_field){key, LOG_FIELD_NUMBER, NULL, (uint64_t)(value)})

extern _Atomic uint8_t log_levels[LOG_TARGET_COUNT];

static inline bool log_enabled(enum log_level level, enum log_target target)
{
    return level <= atomic_load_explicit(&log_levels[target], memory_order_relaxed);
}

void log_write(enum log_level level, enum log_target target, const char *message,
               const struct log_field *fields, size_t count);
void log_printf(enum log_level level, enum log_target target, const char *format, ...)
    PRINTF_LIKE(3, 4);

/* Arguments are evaluated only if the line is wanted. */
#define LOG(level, target, ...)                                                                    \
    (log_enabled(level, target) ? log_printf(level, target, __VA_ARGS__) : (void)0)
#define LOG_FIELDS(level, target, message, ...)                                                    \
    (log_enabled(level, target)                                                                    \
         ? log_write(level, target, message, (struct log_field[]){__VA_ARGS__},                    \
                     ARRAY_LENGTH(((struct log_field[]){__VA_ARGS__})))                            \
         : (void)0)

/* Rations a line that peers can provoke. Keep one per line and thread, zeroed at first. */
struct log_ration {
    int64_t period_start_ms;
    uint32_t used;
    uint32_t suppressed;
};
/* True if the line may be logged now. Reports how many were held back when a new period begins. */
bool log_ration_allows(struct log_ration *ration, enum log_target target, int64_t now_ms);

/* LOG_FIELDS, with a ration of its own for each thread. */
#define LOG_RATIONED(level, target, ...)                                                           \
    do {                                                                                           \
        static _Thread_local struct log_ration ration;                                             \
        if (log_enabled(level, target) &&                                                          \
            log_ration_allows(&ration, target, clock_monotonic_ms()))                              \
            LOG_FIELDS(level, target, __VA_ARGS__);                                                \
    } while (0)

/* Until this is called, lines are written at once, in plain form, at level info. */
bool log_start(const char *filter, bool json, struct error *error);
/* Writes what is queued, waiting a short time at most. */
void log_stop(void);
/* Merges `filter` into the present one; `reset` first restores the one that log_start was given. */
bool log_set_filter(const char *filter, bool reset, struct error *error);
/* Takes the place of the present filter and of the one that log_start was given. */
bool log_replace_filter(const char *filter, struct error *error);
bool log_check_filter(const char *filter, struct error *error);
void log_get_filter(char *out, size_t size);
uint64_t log_dropped_lines(void);
