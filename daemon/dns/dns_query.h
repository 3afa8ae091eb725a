/* One query from a pod, from its bytes to its reply: out of the mesh, or from the name servers. */
#pragma once

#include "base/buffer.h"
#include "pod/pod.h"

struct dns_query;

/* `reply` has a whole header and lasts for the call; it is NULL when out of memory. Runs once:
 * never inside dns_query_start, and never after dns_query_cancel. The query is gone when it runs.
 */
typedef void dns_query_done(void *context, const uint8_t *reply, size_t length);

/* On any worker. `bytes` pass dns_is_query and are copied. Without `may_wait`, what cannot be
 * answered at once gets SERVFAIL. NULL when out of memory. */
struct dns_query *dns_query_start(struct pod *pod, const uint8_t *bytes, size_t length,
                                  bool over_tcp, bool may_wait, dns_query_done *done,
                                  void *context);
/* Takes NULL. */
void dns_query_cancel(struct dns_query *query);
