#include "base/error.h"

bool error_set(struct error *error, const char *format, ...)
{
    FORMAT_INTO(error->text, format);
    return false;
}

bool error_prefix(struct error *error, const char *format, ...)
{
    struct error place;
    struct error cause = *error;
    FORMAT_INTO(place.text, format);
    return error_set(error, "%s: %s", place.text, cause.text);
}
