#include "json/json_files.h"

#include "json/json_text.h"
#include "json/yaml_tree.h"

struct origin {
    const json_t *made;
    const json_t *original;
};

/* A place in a document. */
struct spot {
    const char *file;
    json_t *value; /* NULL past what the document has */
    size_t line;
    bool is_derived; /* the node at hand only comes from there, and may have another shape */
    char path[JSON_PATH_SIZE];
};

static bool ends_in(const char *path, const char *ending)
{
    const char *dot = strrchr(path, '.');
    return dot && strcasecmp(dot, ending) == 0;
}

/* jansson names the token that it expected, which says little to someone who wrote a comment. */
static const char *describe_fault(const json_error_t *fault, const char *text, size_t length)
{
    if (json_error_code(fault) == json_error_invalid_utf8 || memchr(text, '\0', length))
        return "not UTF-8 text; save the file as UTF-8";
    if (length == 0 || json_error_code(fault) == json_error_null_character)
        return length == 0 ? "it is empty" : "text cannot hold a NUL";
    if (json_error_code(fault) != json_error_invalid_syntax &&
        json_error_code(fault) != json_error_end_of_input_expected)
        return fault->text;
    if (fault->position < 1 || (size_t)fault->position > length)
        return fault->text;
    const char *at = text + fault->position - 1;
    if (strstr(fault->text, "near '/'") || strstr(fault->text, "near '#'"))
        return "JSON has no comments. Take it out, or end the file's name in .yaml and begin the "
               "comment with #";
    if (strstr(fault->text, "near '"
                            "''"))
        return "JSON takes only double quotes";
    bool closes = *at == '}' || *at == ']';
    while (at > text && strchr(" \t\r\n", *--at))
        continue;
    return closes && *at == ',' ? "JSON takes no comma after the last item" : fault->text;
}

static bool parse_json(struct json_files *files, const char *text, size_t length,
                       struct error *error)
{
    json_error_t fault;
    json_t *root = json_loadb(text, length, JSON_REJECT_DUPLICATES, &fault);
    if (!root)
        return error_set(error, "line %d, column %d: %s", fault.line, fault.column,
                         describe_fault(&fault, text, length));
    json_lines_mark(&files->lines, files->documents, json_array_size(files->documents),
                    json_lines_scan(&files->lines, root, text));
    return json_array_append_new(files->documents, root) == 0 || error_set(error, "out of memory");
}

bool json_files_parse(struct json_files *files, const char *path, const struct buffer *text,
                      struct error *error)
{
    static const char byte_order_mark[] = "\xef\xbb\xbf";
    if (!files->documents) {
        files->documents = json_array();
        files->paths = json_array();
        files->notes = json_array();
    }
    const char *start = (const char *)text->data;
    size_t length = text->length;
    if (strncmp(start, byte_order_mark, strlen(byte_order_mark)) == 0) {
        start += strlen(byte_order_mark);
        length -= strlen(byte_order_mark);
    }
    bool is_json = ends_in(path, ".json") || (!ends_in(path, ".yaml") && !ends_in(path, ".yml") &&
                                              start[strspn(start, " \t\r\n")] == '{');
    bool good =
        files->documents && files->paths && files->notes
            ? (is_json ? parse_json(files, start, length, error)
                       : yaml_tree_parse_all(start, length, files->documents, &files->lines, error))
            : error_set(error, "out of memory");
    while (good && json_array_size(files->paths) < json_array_size(files->documents))
        good = json_array_append_new(files->paths, json_text(path)) == 0 ||
               error_set(error, "out of memory");
    return good || error_prefix(error, "%s", path);
}

json_t *json_files_derive(struct json_files *files, json_t *made, const json_t *original)
{
    struct origin origin = {made, original};
    if (made && original)
        buffer_append(&files->origins, &origin, sizeof origin);
    return made;
}

void json_files_free(struct json_files *files)
{
    json_decref(files->documents);
    json_decref(files->paths);
    json_decref(files->notes);
    json_lines_free(&files->lines);
    buffer_free(&files->origins);
    *files = (struct json_files){0};
}

struct json_node json_files_read(struct json_files *files, struct json_reader *reader, json_t *root,
                                 struct error *error)
{
    struct json_node node = json_reader_begin(reader, root, error);
    reader->files = files;
    return node;
}

/* Takes one step down. */
static void enter(const struct json_files *files, struct spot *spot, const char *key, size_t index)
{
    json_t *container = spot->value;
    json_path_append(spot->path, key, index);
    spot->value = key ? json_object_get(container, key) : json_array_get(container, index);
    if (!spot->value)
        return;
    size_t position = key ? 0 : index;
    for (void *at = json_object_iter(container); key && strcmp(json_object_iter_key(at), key) != 0;
         at = json_object_iter_next(container, at))
        position++;
    spot->line = json_lines_find(&files->lines, container, position) ?: spot->line;
}

/* Whether `wanted` is `value`, or within it. If so, `way` has the keys and indexes that lead there,
 * last first. */
static bool search(json_t *value, const json_t *wanted, json_t *way)
{
    if (value == wanted)
        return true;
    for (size_t i = 0; i < json_array_size(value); i++)
        if (search(json_array_get(value, i), wanted, way))
            return json_array_append_new(way, json_integer((json_int_t)i)) == 0;
    for (void *at = json_object_iter(value); at; at = json_object_iter_next(value, at))
        if (search(json_object_iter_value(at), wanted, way))
            return json_array_append_new(way, json_string(json_object_iter_key(at))) == 0;
    return false;
}

static bool find_in_documents(const struct json_files *files, const json_t *wanted,
                              struct spot *spot)
{
    json_t *way = json_array();
    size_t count = json_array_size(files->documents);
    size_t index = 0;
    while (index < count && !search(json_array_get(files->documents, index), wanted, way))
        index++;
    if (index < count) {
        *spot = (struct spot){json_string_value(json_array_get(files->paths, index)),
                              json_array_get(files->documents, index),
                              .line = json_lines_find(&files->lines, files->documents, index)};
        for (size_t i = json_array_size(way); i-- > 0;) {
            const json_t *step = json_array_get(way, i);
            enter(files, spot, json_string_value(step), (size_t)json_integer_value(step));
        }
    }
    json_decref(way);
    return index < count;
}

/* What was made may be the original of something made later, and never the other way round. */
static const json_t *trace_origin(const struct json_files *files, const json_t *value)
{
    const struct origin *origins = (const struct origin *)files->origins.data;
    for (size_t i = files->origins.length / sizeof *origins; i-- > 0;)
        if (origins[i].made == value)
            value = origins[i].original;
    return value;
}

static void locate(const struct json_files *files, const struct json_node *node, struct spot *spot)
{
    /* jansson has one true, one false and one null for all. */
    if (node->value && !json_is_boolean(node->value) && !json_is_null(node->value)) {
        const json_t *original = trace_origin(files, node->value);
        if (find_in_documents(files, original, spot)) {
            spot->is_derived = original != node->value;
            return;
        }
    }
    if (!node->parent) {
        *spot = (struct spot){.file = files->title};
        return;
    }
    locate(files, node->parent, spot);
    bool is_there = node->key
                        ? json_object_get(spot->value, node->key) != NULL
                        : node->value && json_array_get(spot->value, node->index) == node->value;
    if (!spot->is_derived || is_there || !*spot->path)
        enter(files, spot, node->key, node->index);
}

void json_files_place(const struct json_files *files, const struct json_node *node, const char *key,
                      struct error *message)
{
    struct spot spot;
    locate(files, node, &spot);
    struct spot member = spot;
    if (key)
        enter(files, &member, key, 0);
    struct error cause = *message;
    if (member.line > 0 && spot.value)
        error_set(message, "%s (line %zu)", cause.text, member.line);
    if (*spot.path)
        error_prefix(message, "%s", spot.path);
    error_prefix(message, "%s", spot.file);
}
