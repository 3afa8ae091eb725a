/* The istio_tcp_* series. Each worker counts in its own, so these calls share nothing. */
#pragma once

#include "telemetry/series.h"

struct traffic_series;

/* Counts an opened connection, unless it was `inherited` from a predecessor. Never NULL: when out
 * of memory or past the cap, it gives a series that only overflow is counted in. */
struct traffic_series *traffic_open(const struct flow_facts *facts, bool inherited);
/* The flow adds to these as bytes pass. They last until its traffic_close. */
struct byte_counts *traffic_bytes(struct traffic_series *series);
/* Counts the connection as closed and, for a reason that is a failure, as failed. */
void traffic_close(struct traffic_series *series, enum reason reason);

extern const struct series_family traffic_families[];
