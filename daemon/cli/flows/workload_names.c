#include "cli/flows/workload_names.h"

#include <ctype.h>

#define DIGITS "0123456789"
#define SMALL_LETTERS "abcdefghijklmnopqrstuvwxyz"
/* Kubernetes draws from these, so that no word comes of it. */
#define RANDOM_LETTERS "bcdfghjklmnpqrstvwxz2456789"

enum {
    LABEL_MOST_BYTES = 63
};

/* The length without a last part of `least` to `most` of these letters. */
static size_t strip(const char *name, size_t length, const char *letters, size_t least, size_t most)
{
    const char *dash = memrchr(name, '-', length);
    size_t part = dash ? (size_t)(name + length - dash) - 1 : 0;
    return dash && dash > name && part >= least && part <= most && strspn(dash + 1, letters) >= part
               ? (size_t)(dash - name)
               : length;
}

size_t owner_name_length(const char *name)
{
    size_t whole = strlen(name);
    size_t length = strip(name, whole, RANDOM_LETTERS, 5, 5);
    if (length == whole)
        return whole;
    /* The hash of a ReplicaSet, or the minute of a CronJob. */
    return MIN(strip(name, length, RANDOM_LETTERS, 6, 10), strip(name, length, DIGITS, 8, 10));
}

size_t family_name_length(const char *name)
{
    return strip(name, owner_name_length(name), DIGITS, 1, 4);
}

static bool is_made_of(const char *text, const char *letters)
{
    size_t length = strspn(text, letters);
    return length > 0 && length <= LABEL_MOST_BYTES && !text[length] &&
           isalnum((unsigned char)text[0]) && isalnum((unsigned char)text[length - 1]);
}

bool is_namespace_name(const char *text)
{
    return is_made_of(text, SMALL_LETTERS DIGITS "-");
}

bool is_label_value(const char *text)
{
    return is_made_of(text, SMALL_LETTERS DIGITS "ABCDEFGHIJKLMNOPQRSTUVWXYZ-_.");
}
