/* Divides the process's descriptors among pods. A pod may hold a percentage of what the others
 * leave, so a lone one gets most and the last to come still gets some. The highest numbers are a
 * reserve for probes, the control plane and enrolment. Any thread may call these. */
#pragma once

#include "base/error.h"

/* Reads the descriptor limit. Until then nothing is counted or refused. */
bool shares_start(struct error *error);

/* The most descriptors that the process may have. */
size_t shares_limit(void);

/* NULL when out of memory. A share lasts until it is freed and its last descriptor is closed. */
struct share *share_new(void);
/* Returns `share`, which may be NULL. It must then be freed once more. */
struct share *share_hold(struct share *share);
void share_free(struct share *share);

/* How many more it may take now. */
size_t share_room(const struct share *share);
/* Charges a new descriptor to `share`, which may be NULL. False if the pod must do without it. */
bool share_take(struct share *share, int fd);
/* Charges one that cannot be refused. Takes -1. */
void share_adopt(struct share *share, int fd);
/* Closes a descriptor, whether charged or not, as file_close does. */
void share_close(int fd);
