#include "json/json_reader.h"

#include "json/json_files.h"
#include "json/json_text.h"

#include <ctype.h>
#include <inttypes.h>

enum {
    MOST_COMPARED = 64, /* letters of a misspelt word */
};

struct json_node json_reader_begin(struct json_reader *reader, json_t *root, struct error *error)
{
    *reader = (struct json_reader){.error = error};
    return (struct json_node){.reader = reader, .value = json_is_null(root) ? NULL : root};
}

bool json_reader_end(struct json_reader *reader)
{
    json_decref(reader->converted);
    reader->converted = NULL;
    return !reader->failed;
}

void json_path_append(char path[JSON_PATH_SIZE], const char *key, size_t index)
{
    size_t used = strlen(path);
    if (key)
        snprintf(path + used, JSON_PATH_SIZE - used, "%s%s", used ? "." : "", key);
    else
        snprintf(path + used, JSON_PATH_SIZE - used, "[%zu]", index);
}

static void write_path(const struct json_node *node, char path[JSON_PATH_SIZE])
{
    if (!node->parent)
        return;
    write_path(node->parent, path);
    json_path_append(path, node->key, node->index);
}

/* `key` is that of the member at fault, or NULL. */
static bool record_fault(const struct json_node *node, const char *key, const struct error *cause)
{
    struct json_reader *reader = node->reader;
    if (reader->failed)
        return false;
    reader->failed = true;
    *reader->error = *cause;
    if (reader->files) {
        json_files_place(reader->files, node, key, reader->error);
        return false;
    }
    char path[JSON_PATH_SIZE] = "";
    write_path(node, path);
    return *path && error_prefix(reader->error, "%s", path);
}

bool json_read_fail(struct json_node node, const char *format, ...)
{
    struct error cause;
    FORMAT_INTO(cause.text, format);
    return record_fault(&node, NULL, &cause);
}

void json_read_note(struct json_node node, const char *format, ...)
{
    struct json_files *files = node.reader->files;
    size_t count = json_array_size(files->notes);
    if (node.reader->failed || count > JSON_MOST_NOTES)
        return;
    struct error note;
    FORMAT_INTO(note.text, format);
    if (count < JSON_MOST_NOTES)
        json_files_place(files, &node, NULL, &note);
    else
        error_set(&note, "%s: there are more than these %d notes", files->title, JSON_MOST_NOTES);
    if (json_array_append_new(files->notes, json_text(note.text)) != 0)
        json_read_fail(node, "out of memory");
}

static const char *describe(json_type type)
{
    static const char *const words[] = {
        [JSON_OBJECT] = "an object",       [JSON_ARRAY] = "a list",   [JSON_STRING] = "text",
        [JSON_INTEGER] = "a whole number", [JSON_REAL] = "a decimal", [JSON_TRUE] = "true or false",
        [JSON_FALSE] = "true or false",    [JSON_NULL] = "null",
    };
    return words[type];
}

/* Whether there is a value of this type to read. A value of another is a fault. */
static bool holds(struct json_node node, json_type type)
{
    if (!node.value || node.reader->failed)
        return false;
    json_type found = json_is_false(node.value) ? JSON_TRUE : json_typeof(node.value);
    return found == type ||
           json_read_fail(node, "expected %s, found %s", describe(type), describe(found));
}

/* Levenshtein's, ignoring letter case. */
static size_t edit_distance(const char *a, const char *b)
{
    size_t b_length = strnlen(b, MOST_COMPARED);
    size_t row[MOST_COMPARED + 1];
    for (size_t j = 0; j <= b_length; j++)
        row[j] = j;
    for (size_t i = 0; i < MOST_COMPARED && a[i]; i++) {
        size_t diagonal = row[0]++;
        for (size_t j = 0; j < b_length; j++) {
            bool differ = tolower((unsigned char)a[i]) != tolower((unsigned char)b[j]);
            size_t replaced = diagonal + differ;
            diagonal = row[j + 1];
            row[j + 1] = MIN(replaced, MIN(row[j], diagonal) + 1);
        }
    }
    return row[b_length];
}

static size_t position_of(const char *word, const char *const *words, size_t count)
{
    size_t i = 0;
    while (i < count && (!words[i] || strcmp(words[i], word) != 0))
        i++;
    return i;
}

static const char *nearest(const char *word, const char *const *words, size_t count)
{
    const char *best = "";
    size_t least = SIZE_MAX;
    for (size_t i = 0; i < count; i++) {
        size_t distance = words[i] ? edit_distance(word, words[i]) : SIZE_MAX;
        if (distance < least) {
            least = distance;
            best = words[i];
        }
    }
    return best;
}

void json_read_keys(struct json_node object, const char *const *keys, size_t count)
{
    JSON_READ_MEMBERS (member, &object) {
        if (position_of(member.key, keys, count) < count)
            continue;
        struct error cause;
        error_set(&cause, "unknown key \"%.100s\"; did you mean \"%s\"?", member.key,
                  nearest(member.key, keys, count));
        record_fault(&object, member.key, &cause);
    }
}

struct json_node json_read_member(const struct json_node *object, const char *key)
{
    json_t *value = holds(*object, JSON_OBJECT) ? json_object_get(object->value, key) : NULL;
    return (struct json_node){object->reader, object, json_is_null(value) ? NULL : value, key, 0};
}

struct json_node json_read_required(const struct json_node *object, const char *key)
{
    struct json_node member = json_read_member(object, key);
    if (object->value && !member.value)
        json_read_fail(*object, "missing key \"%s\"", key);
    return member;
}

size_t json_read_length(struct json_node list)
{
    return holds(list, JSON_ARRAY) ? json_array_size(list.value) : 0;
}

/* A null element stays a value, which no getter accepts: it must not read as an empty one. */
struct json_node json_read_element(const struct json_node *list, size_t index)
{
    json_t *value = holds(*list, JSON_ARRAY) ? json_array_get(list->value, index) : NULL;
    return (struct json_node){list->reader, list, value, NULL, index};
}

struct json_node json_read_next(const struct json_node *object, const char *key)
{
    void *next = NULL;
    if (holds(*object, JSON_OBJECT))
        next = key ? json_object_iter_next(object->value, json_object_iter_at(object->value, key))
                   : json_object_iter(object->value);
    if (!next)
        return (struct json_node){.reader = object->reader, .parent = object};
    return json_read_member(object, json_object_iter_key(next));
}

static const char *scalar_as_text(struct json_node node, const char *fallback)
{
    struct json_reader *reader = node.reader;
    char *dumped = json_dumps(node.value, JSON_ENCODE_ANY | JSON_REAL_PRECISION(15));
    json_t *text = dumped ? json_string(dumped) : NULL;
    free(dumped);
    if (!reader->converted)
        reader->converted = json_array();
    if (json_array_append_new(reader->converted, text) == 0)
        return json_string_value(text);
    json_read_fail(node, "out of memory");
    return fallback;
}

const char *json_read_text(struct json_node node, const char *fallback)
{
    if (node.reader->scalars_are_text && !node.reader->failed &&
        (json_is_number(node.value) || json_is_boolean(node.value)))
        return scalar_as_text(node, fallback);
    if (!holds(node, JSON_STRING))
        return fallback;
    const char *text = json_string_value(node.value);
    if (strlen(text) == json_string_length(node.value))
        return text;
    json_read_fail(node, "text cannot hold a NUL");
    return fallback;
}

bool json_read_boolean(struct json_node node, bool fallback)
{
    return holds(node, JSON_TRUE) ? json_is_true(node.value) : fallback;
}

int64_t json_read_integer(struct json_node node, int64_t least, int64_t most, int64_t fallback)
{
    if (!holds(node, JSON_INTEGER))
        return fallback;
    int64_t value = json_integer_value(node.value);
    if (value >= least && value <= most)
        return value;
    json_read_fail(node, "%" PRId64 " is not between %" PRId64 " and %" PRId64, value, least, most);
    return fallback;
}

size_t json_read_choice(struct json_node node, const char *const *choices, size_t count,
                        size_t fallback)
{
    const char *text = json_read_text(node, NULL);
    if (!text)
        return fallback;
    size_t position = position_of(text, choices, count);
    if (position < count)
        return position;
    char all[JSON_PATH_SIZE] = "";
    for (size_t i = 0; i < count; i++) {
        size_t used = strlen(all);
        if (choices[i])
            snprintf(all + used, sizeof all - used, "%s%s", used ? ", " : "", choices[i]);
    }
    json_read_fail(node, "\"%.100s\" is not one of %s", text, all);
    return fallback;
}

struct ip json_read_ip(struct json_node node)
{
    struct ip ip = {0};
    const char *text = json_read_text(node, "");
    if (!ip_parse(text, &ip))
        json_read_fail(node, "\"%.100s\" is not an IP address", text);
    return ip;
}

struct cidr json_read_cidr(struct json_node node)
{
    struct cidr cidr = {0};
    const char *text = json_read_text(node, "");
    if (!cidr_parse(text, &cidr))
        json_read_fail(node, "\"%.100s\" is not a CIDR range such as 10.0.0.0/8", text);
    return cidr;
}
