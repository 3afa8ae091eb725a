/* The descriptors that this process has. For the control thread only. */
#pragma once

#include "base/prelude.h"

#include <sys/types.h>

/* While files can still be opened. If it fails, the count is 0 and any socket may be open. */
void open_descriptors_start(void);
uint64_t open_descriptors_count(void);
/* True also if it cannot tell. */
bool open_descriptors_may_hold(ino_t socket_inode);
