/* Takes one line of an access log apart: ours or ztunnel's, plain or JSON, behind whatever kubectl,
 * journalctl or a container runtime has put before or around it. jansson would take several times
 * as long, and these logs have millions of lines. No I/O. */
#pragma once

#include "base/prelude.h"

#define LOG_KEYS(KEY)                                                                              \
    KEY(SRC_ADDRESS, "src.addr")                                                                   \
    KEY(SRC_WORKLOAD, "src.workload")                                                              \
    KEY(SRC_NAMESPACE, "src.namespace")                                                            \
    KEY(SRC_IDENTITY, "src.identity")                                                              \
    KEY(SRC_APP, "src.app")                                                                        \
    KEY(DST_ADDRESS, "dst.addr")                                                                   \
    KEY(DST_WORKLOAD, "dst.workload")                                                              \
    KEY(DST_NAMESPACE, "dst.namespace")                                                            \
    KEY(DST_IDENTITY, "dst.identity")                                                              \
    KEY(DST_APP, "dst.app")                                                                        \
    KEY(AUTHORITY, "dst.hbone_addr")                                                               \
    KEY(PORT, "dst.port")                                                                          \
    KEY(SERVICE, "dst.service")                                                                    \
    KEY(DIRECTION, "direction")                                                                    \
    KEY(BYTES_SENT, "bytes_sent")                                                                  \
    KEY(BYTES_RECEIVED, "bytes_recv")                                                              \
    KEY(DURATION, "duration")                                                                      \
    KEY(ERROR, "error")                                                                            \
    KEY(TIME, "time")                                                                              \
    KEY(SCOPE, "scope")                                                                            \
    KEY(MESSAGE, "message")                                                                        \
    KEY(EVENT, "event")                                                                            \
    KEY(POLICY, "policy")                                                                          \
    KEY(DRY_RUN_POLICY, "dry_run_policy")                                                          \
    KEY(LOST, "count")                                                                             \
    KEY(JOURNAL_LINE, "MESSAGE")                                                                   \
    KEY(DOCKER_LINE, "log")

enum log_key {
#define LOG_KEY_NAME(name, text) KEY_##name,
    LOG_KEYS(LOG_KEY_NAME) KEY_COUNT
};

/* Each is printable ASCII, with "?" for any other character; and "" if the line lacks it. */
struct log_fields {
    const char *values[KEY_COUNT];
};

enum line_kind {
    LINE_OTHER, /* not of the access log */
    LINE_ACCESS,
    LINE_BROKEN, /* of the access log, but cut short or mangled */
};

/* Changes `line`, and points into it. */
enum line_kind log_fields_parse(char *line, struct log_fields *out);
