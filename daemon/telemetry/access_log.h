/* One line for each flow. */
#pragma once

#include "telemetry/flow_facts.h"

/* "connection opened", at debug. */
void access_log_opened(const struct flow_facts *facts);
/* "connection complete": at info, or at error with `cause` if that is not NULL. */
void access_log_complete(const struct flow_facts *facts, const struct byte_counts *bytes,
                         const char *cause, int64_t now_ms);
/* "connection failed", at warn and rationed: refused before anything but addresses was known. */
void access_log_refused(const struct flow_facts *facts, const char *cause, int64_t now_ms);
