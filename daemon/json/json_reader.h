/* Strict reading of a jansson tree against a schema that the caller spells out in code.
 *
 * The first fault is kept, with its JSON path, and every getter returns its fallback from then on.
 * So a caller reads straight through and asks once, at json_reader_end:
 *
 *     struct json_reader reader;
 *     struct json_node root = json_reader_begin(&reader, tree, error);
 *     JSON_READ_KEYS(root, "name", "ports");
 *     const char *name = json_read_text(json_read_required(&root, "name"), "");
 *     struct json_node ports = json_read_member(&root, "ports");
 *     JSON_READ_ELEMENTS (port, &ports)
 *         add(json_read_integer(port, 1, 65535, 0));
 *     return json_reader_end(&reader);
 */
#pragma once

#include "base/address.h"
#include "base/error.h"

#include <jansson.h>

enum {
    JSON_PATH_SIZE = 320
};

struct json_reader {
    struct error *error;
    struct json_files *files; /* that the tree came from, or NULL; see json/json_files.h */
    bool failed;
    bool scalars_are_text; /* for YAML: a number or a boolean may stand where text is wanted */
    json_t *converted;     /* owns the text made from those */
};

/* A value and the way to it. It points to its parent, which must outlive it. */
struct json_node {
    struct json_reader *reader;
    const struct json_node *parent;
    json_t *value;   /* NULL if absent or null */
    const char *key; /* NULL for the root and for an element of a list */
    size_t index;
};

struct json_node json_reader_begin(struct json_reader *reader, json_t *root, struct error *error);
/* False if anything was wrong. Text that the getters returned lasts until this call at least. */
bool json_reader_end(struct json_reader *reader);

/* Records "PATH: message", unless a fault is recorded already. Returns false. */
bool json_read_fail(struct json_node node, const char *format, ...) PRINTF_LIKE(2, 3);

/* Adds a remark, placed like a fault, to the notes of the reader's files. */
void json_read_note(struct json_node node, const char *format, ...) PRINTF_LIKE(2, 3);
/* Adds a step to a path: `key` or, if that is NULL, `index`. */
void json_path_append(char path[JSON_PATH_SIZE], const char *key, size_t index);

/* Refuses an object with a key not among `keys`, and names the nearest one. */
void json_read_keys(struct json_node object, const char *const *keys, size_t count);
#define JSON_READ_KEYS(object, ...)                                                                \
    json_read_keys(object, (const char *const[]){__VA_ARGS__},                                     \
                   ARRAY_LENGTH(((const char *const[]){__VA_ARGS__})))

/* An absent object has no members, and requires none. */
struct json_node json_read_member(const struct json_node *object, const char *key);
struct json_node json_read_required(const struct json_node *object, const char *key);

/* An absent list is empty. */
size_t json_read_length(struct json_node list);
struct json_node json_read_element(const struct json_node *list, size_t index);
#define JSON_READ_ELEMENTS(element, list)                                                          \
    for (struct json_node element = json_read_element(list, 0);                                    \
         (element).index < json_read_length(*(list));                                              \
         (element) = json_read_element(list, (element).index + 1))

/* For an object used as a map: the member after `key`, or the first for NULL. Its key is NULL at
 * the end. */
struct json_node json_read_next(const struct json_node *object, const char *key);
#define JSON_READ_MEMBERS(member, object)                                                          \
    for (struct json_node member = json_read_next(object, NULL); (member).key;                     \
         (member) = json_read_next(object, (member).key))

/* An absent value gives the fallback. Text never holds a NUL. */
const char *json_read_text(struct json_node node, const char *fallback);
bool json_read_boolean(struct json_node node, bool fallback);
int64_t json_read_integer(struct json_node node, int64_t least, int64_t most, int64_t fallback);
/* The position of the text among `choices`, of which NULL ones are skipped. */
size_t json_read_choice(struct json_node node, const char *const *choices, size_t count,
                        size_t fallback);
/* These two refuse an absent value. */
struct ip json_read_ip(struct json_node node);
struct cidr json_read_cidr(struct json_node node);
