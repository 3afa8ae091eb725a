/* Notices when the wait for a policy that a local workload lists has ended: it warns, once, and has
 * the live flows judged again. For the control thread. */
#pragma once

/* Call after workloads or policies may have changed. */
void policy_watch_note_change(void);
