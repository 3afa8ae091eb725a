/* Who may change the daemon through a TCP port: whoever could send it a signal, as the kernel names
 * the owner of the other end. `kubectl port-forward`, and so istioctl, arrives as root. */
#pragma once

#include "base/error.h"

/* Whether the other end of `fd` is held by a process of root or of the daemon's user, in this
 * network namespace, and is no connection that a daemon made for somebody else. */
bool caller_may_change(int fd, struct error *why_not);
