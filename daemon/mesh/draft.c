#include "mesh/draft.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

struct scratch_block {
    struct scratch_block *next;
    max_align_t data[];
};

void *scratch_array(struct scratch *scratch, size_t count, size_t size)
{
    struct scratch_block *block = NULL;
    if (count < SIZE_MAX / 2 / size)
        block = calloc(1, sizeof *block + count * size);
    if (!block) {
        scratch->failed = true;
        return NULL;
    }
    block->next = scratch->blocks;
    scratch->blocks = block;
    return block->data;
}

const char *scratch_text(struct scratch *scratch, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    size_t size = (size_t)vsnprintf(NULL, 0, format, arguments) + 1;
    va_end(arguments);
    char *text = scratch_array(scratch, size, 1);
    if (!text)
        return "";
    va_start(arguments, format);
    vsnprintf(text, size, format, arguments);
    va_end(arguments);
    return text;
}

void scratch_free(struct scratch *scratch)
{
    while (scratch->blocks) {
        struct scratch_block *block = scratch->blocks;
        scratch->blocks = block->next;
        free(block);
    }
}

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
