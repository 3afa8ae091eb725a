/* Moves live tunnels, and flows that have none, from busy workers to those with less to do. A quiet
 * node moves nothing, and wakes no thread to find that out. For a carrier's control thread. */
#pragma once

/* After workers_start. */
void rebalance_start(void);
