/* Keeps the bytes in queues within the budget, at the cost of the pods that hold them. */
#pragma once

/* The on_growth of a site's account. */
void pressure_on_growth(void *site);
