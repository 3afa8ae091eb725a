/* Notifications to systemd, by the protocol of sd_notify(3). */
#pragma once

/* Sends lines such as "READY=1" or "WATCHDOG=1". It does nothing without NOTIFY_SOCKET, never
 * blocks for long, and may be called from any thread. */
void service_notify(const char *state);
/* The service is another process's now, and what this one says would be taken for its word. */
void service_stop_notifying(void);
