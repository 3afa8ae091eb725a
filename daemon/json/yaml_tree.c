#include "json/yaml_tree.h"

#include <yaml.h>

#define MERGE_KEY "<<"

struct reader {
    yaml_parser_t parser;
    const char *text;
    size_t length;
    struct json_lines *lines; /* or NULL */
    json_t *anchors;          /* name to [value, the count of values in it] */
    json_int_t values;
    json_int_t aliased;
    struct error *error;
};

static bool fail(struct reader *reader, yaml_mark_t mark, const char *cause)
{
    error_set(reader->error, "%s", cause);
    return error_prefix(reader->error, "line %zu, column %zu", mark.line + 1, mark.column + 1);
}

static bool fail_to_decode(struct reader *reader)
{
    const yaml_parser_t *parser = &reader->parser;
    size_t line = 1;
    for (size_t i = 0; i < MIN(parser->problem_offset, reader->length); i++)
        line += reader->text[i] == '\n';
    return error_set(reader->error, "line %zu, byte %zu: %s; save the file as UTF-8 text", line,
                     parser->problem_offset, parser->problem);
}

/* libyaml's marks count characters, and the text may have wider ones. */
static char character_at(const struct reader *reader, yaml_mark_t mark)
{
    size_t index = 0;
    for (size_t i = 0; i < reader->length; i++)
        if ((reader->text[i] & 0xc0) != 0x80 && index++ == mark.index)
            return reader->text[i];
    return '\0';
}

/* Text that was pasted from a web page has them, and they look like any other. */
static bool has_unbreakable_space(const struct reader *reader, size_t first_line, size_t last_line)
{
    for (size_t i = 0, line = 0; i + 1 < reader->length && line <= last_line;
         line += reader->text[i++] == '\n')
        if (line >= first_line && memcmp(reader->text + i, "\xc2\xa0", 2) == 0)
            return true;
    return false;
}

static bool next_event(struct reader *reader, yaml_event_t *event)
{
    yaml_parser_t *parser = &reader->parser;
    if (yaml_parser_parse(parser, event))
        return true;
    if (parser->error == YAML_READER_ERROR)
        return fail_to_decode(reader);
    if (!parser->problem)
        return fail(reader, parser->problem_mark, "out of memory");
    struct error cause;
    size_t line = parser->problem_mark.line;
    if (has_unbreakable_space(reader, line - (line > 0), line))
        error_set(&cause, "this line or the one before has a no-break space; make it a plain one");
    else if (character_at(reader, parser->problem_mark) == '`')
        error_set(&cause, "a backtick, as of Markdown's fences, begins nothing in YAML");
    else if (character_at(reader, parser->problem_mark) == '\t')
        error_set(&cause, "YAML is indented with spaces, and this is a tab");
    else if (parser->context && strstr(parser->context, "alias"))
        error_set(&cause, "text that begins with * needs quotes");
    else if (parser->context && parser->context_mark.line != parser->problem_mark.line)
        error_set(&cause, "%s, %s that begins on line %zu", parser->problem, parser->context,
                  parser->context_mark.line + 1);
    else
        error_set(&cause, "%s", parser->problem);
    return fail(reader, parser->problem_mark, cause.text);
}

static bool is_one_of(const char *text, const char *const *words)
{
    while (*words && strcmp(*words, text) != 0)
        words++;
    return *words != NULL;
}

static const char *scalar_text(const yaml_event_t *event)
{
    const char *text = (const char *)event->data.scalar.value;
    return event->type == YAML_SCALAR_EVENT && strlen(text) == event->data.scalar.length ? text
                                                                                         : NULL;
}

static json_t *read_scalar(const yaml_event_t *event, const char *text)
{
    if (!event->data.scalar.plain_implicit)
        return json_string(text);
    if (is_one_of(text, (const char *[]){"", "~", "null", "Null", "NULL", NULL}))
        return json_null();
    if (is_one_of(text, (const char *[]){"true", "True", "TRUE", "false", "False", "FALSE", NULL}))
        return json_boolean(strcasecmp(text, "true") == 0);
    json_t *number =
        strchr("-0123456789", text[0]) ? json_loads(text, JSON_DECODE_ANY, NULL) : NULL;
    if (json_is_integer(number))
        return number;
    json_decref(number); /* 1.10 is a version, never 1.1 */
    return json_string(text);
}

static json_t *read_value(struct reader *reader, const yaml_event_t *event, unsigned depth);

/* Adds to `parent` the item, or the key and its value, that `first` begins. */
static bool read_member(struct reader *reader, json_t *parent, const yaml_event_t *first,
                        unsigned depth)
{
    /* The merge key will be gone, and the next member takes its mark over. */
    size_t position = json_array_size(parent) + json_object_size(parent) -
                      (json_object_get(parent, MERGE_KEY) != NULL);
    json_lines_mark(reader->lines, parent, position, first->start_mark.line + 1);
    if (json_is_array(parent))
        return json_array_append_new(parent, read_value(reader, first, depth)) == 0;

    const char *key = scalar_text(first);
    if (!key)
        return fail(reader, first->start_mark, "a key must be text");
    if (json_object_get(parent, key)) {
        struct error cause;
        error_set(&cause, "duplicate key \"%s\"", key);
        return fail(reader, first->start_mark, cause.text);
    }
    yaml_event_t event;
    if (!next_event(reader, &event))
        return false;
    json_t *value = read_value(reader, &event, depth);
    yaml_event_delete(&event);
    return json_object_set_new(parent, key, value) == 0;
}

static json_t *read_collection(struct reader *reader, json_t *collection, unsigned depth)
{
    yaml_event_t event;
    bool good = collection != NULL;
    while (good && next_event(reader, &event)) {
        bool ended = event.type == YAML_SEQUENCE_END_EVENT || event.type == YAML_MAPPING_END_EVENT;
        good = ended || read_member(reader, collection, &event, depth + 1);
        yaml_event_delete(&event);
        if (ended)
            return collection;
    }
    json_decref(collection);
    return NULL;
}

/* Gives the mapping what its "<<" has and it lacks. */
static json_t *merge(struct reader *reader, json_t *mapping, yaml_mark_t start)
{
    json_t *merged = json_incref(json_object_get(mapping, MERGE_KEY));
    json_object_del(mapping, MERGE_KEY);
    bool good = true;
    for (size_t i = 0; merged && good && i < MAX(json_array_size(merged), 1); i++) {
        json_t *other = json_is_array(merged) ? json_array_get(merged, i) : merged;
        good = json_is_object(other) ? json_object_update_missing(mapping, other) == 0
                                     : fail(reader, start, "<< takes a mapping, or a list of them");
    }
    json_decref(merged);
    if (good)
        return mapping;
    json_decref(mapping);
    return NULL;
}

/* Values are shared rather than copied, but whoever walks the tree pays for each use. */
static json_t *read_alias(struct reader *reader, const yaml_event_t *event)
{
    json_t *anchor = json_object_get(reader->anchors, (const char *)event->data.alias.anchor);
    json_int_t count = json_integer_value(json_array_get(anchor, 1));
    reader->values += count;
    reader->aliased += count;
    if (anchor && reader->aliased <= YAML_MOST_ALIASED)
        return json_incref(json_array_get(anchor, 0));
    fail(reader, event->start_mark,
         anchor ? "aliases add more than a million values"
                : "an alias with no anchor before it; text that begins with * needs quotes");
    return NULL;
}

static json_t *read_value(struct reader *reader, const yaml_event_t *event, unsigned depth)
{
    if (event->type == YAML_ALIAS_EVENT)
        return read_alias(reader, event);
    bool is_scalar = event->type == YAML_SCALAR_EVENT;
    if (depth > YAML_MOST_DEPTH || (is_scalar && !scalar_text(event))) {
        fail(reader, event->start_mark,
             depth > YAML_MOST_DEPTH ? "nested more than 32 deep" : "text holds a NUL");
        return NULL;
    }
    /* Scalars, sequences and mappings all begin with these two members. */
    const char *anchor = (const char *)event->data.scalar.anchor;
    const char *tag = (const char *)event->data.scalar.tag;
    bool tagged = tag && tag[0] == '!' && tag[1] != '\0';

    json_int_t values_before = reader->values++;
    json_t *value;
    if (is_scalar)
        value = read_scalar(event, scalar_text(event));
    else if (event->type == YAML_SEQUENCE_START_EVENT)
        value = read_collection(reader, json_array(), depth);
    else
        value = merge(reader, read_collection(reader, json_object(), depth), event->start_mark);
    if (value && tagged)
        value = json_pack("{so}", tag + 1, value);
    if (value && anchor &&
        json_object_set_new(reader->anchors, anchor,
                            json_pack("[OI]", value, reader->values - values_before)) != 0) {
        json_decref(value);
        return NULL;
    }
    return value;
}

static bool parse(struct reader *reader, json_t *documents, bool takes_many)
{
    error_set(reader->error, "out of memory"); /* every other failure says its own cause */
    if (!documents || !yaml_parser_initialize(&reader->parser))
        return false;
    yaml_parser_set_input_string(&reader->parser, (const unsigned char *)reader->text,
                                 reader->length);
    reader->anchors = json_object();

    bool good = true;
    for (bool ended = false; good && !ended;) {
        yaml_event_t event;
        if (!(good = next_event(reader, &event)))
            break;
        ended = event.type == YAML_STREAM_END_EVENT;
        size_t count = json_array_size(documents);
        if (event.type == YAML_DOCUMENT_START_EVENT && count > 0 && !takes_many)
            good = fail(reader, event.start_mark, "more than one document");
        else if (event.type >= YAML_ALIAS_EVENT)
            good = read_member(reader, documents, &event, 0);
        yaml_event_delete(&event);
    }
    json_decref(reader->anchors);
    yaml_parser_delete(&reader->parser);
    return good;
}

json_t *yaml_tree_parse(const char *text, size_t length, struct error *error)
{
    json_t *documents = json_array();
    json_t *root = NULL;
    if (parse(&(struct reader){.text = text, .length = length, .error = error}, documents, false))
        root = json_incref(json_array_get(documents, 0)) ?: json_null();
    json_decref(documents);
    return root;
}

bool yaml_tree_parse_all(const char *text, size_t length, json_t *documents,
                         struct json_lines *lines, struct error *error)
{
    struct reader reader = {.text = text, .length = length, .lines = lines, .error = error};
    return parse(&reader, documents, true);
}
