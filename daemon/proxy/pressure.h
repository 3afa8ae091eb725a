/* Keeps the node within its buffer budget, at the cost of the pod that holds the most. */
#pragma once

/* Call on a worker after queueing bytes that their receiver would not take. Acts later. */
void pressure_check(void);
