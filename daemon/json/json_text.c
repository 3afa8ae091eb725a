#include "json/json_text.h"

json_t *json_text(const char *text)
{
    json_t *json = json_string(text);
    char *copy = json ? NULL : strdup(text);
    if (!copy)
        return json;
    for (char *at = copy; *at; at++)
        if (*at & 0x80)
            *at = '?';
    json = json_string(copy);
    free(copy);
    return json;
}

json_t *json_optional_text(const char *text)
{
    return text ? json_text(text) : json_null();
}

void json_put(json_t **object, const char *key, json_t *value)
{
    if (json_object_set_new(*object, key, value) != 0) {
        json_decref(*object);
        *object = NULL;
    }
}

void json_append(json_t **list, json_t *value)
{
    if (json_array_append_new(*list, value) != 0) {
        json_decref(*list);
        *list = NULL;
    }
}

static int append_bytes(const char *bytes, size_t length, void *out)
{
    return buffer_append(out, bytes, length) ? 0 : -1;
}

void json_text_append(struct buffer *out, const json_t *json, size_t flags)
{
    out->failed |= !json || json_dump_callback(json, append_bytes, out, flags) != 0;
}
