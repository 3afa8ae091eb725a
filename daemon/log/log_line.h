/* One log line as bytes: always printable ASCII, tabs in plain form, and one newline. */
#pragma once

#include "log/log.h"

enum {
    LOG_LINE_SIZE = 8192,
    LOG_MOST_VALUE = 2048, /* bytes of a message or value as written; the rest becomes "..." */
};

struct log_entry {
    enum log_level level;
    enum log_target target;
    int64_t wall_us;
    const char *message;
    const struct log_field *fields; /* those that no longer fit are left out */
    size_t count;
};

/* Returns the length. There is no NUL. */
size_t log_line_format(char out[LOG_LINE_SIZE], const struct log_entry *entry, bool json);

extern const char *const log_level_names[LOG_TRACE + 1];
const char *log_target_name(enum log_target target);
