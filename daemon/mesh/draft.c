#include "mesh/draft.h"

static int compare_memberships(const void *a, const void *b)
{
    return strcmp(((const struct membership *)a)->service_key,
                  ((const struct membership *)b)->service_key);
}

void memberships_sort(struct membership *memberships, size_t count)
{
    if (count > 1)
        qsort(memberships, count, sizeof *memberships, compare_memberships);
}
