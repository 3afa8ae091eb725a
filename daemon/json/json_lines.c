#include "json/json_lines.h"

struct mark {
    const json_t *container;
    uint32_t position;
    uint32_t line;
};

struct scanner {
    struct json_lines *lines;
    const char *at;
    size_t line;
};

void json_lines_mark(struct json_lines *lines, const json_t *container, size_t position,
                     size_t line)
{
    struct mark mark = {container, (uint32_t)position, (uint32_t)line};
    if (lines)
        buffer_append(&lines->marks, &mark, sizeof mark);
}

/* From the end, since a container that was freed may have had the same address. */
size_t json_lines_find(const struct json_lines *lines, const json_t *container, size_t position)
{
    const struct mark *marks = (const struct mark *)lines->marks.data;
    for (size_t i = lines->marks.length / sizeof *marks; i-- > 0;)
        if (marks[i].container == container && marks[i].position == position)
            return marks[i].line;
    return 0;
}

/* Goes to the next key or value. The text is valid, so the tree says what that is. */
static size_t skip_punctuation(struct scanner *scanner)
{
    for (; *scanner->at && strchr(" \t\r\n,:]}", *scanner->at); scanner->at++)
        scanner->line += *scanner->at == '\n';
    return scanner->line;
}

static void skip_scalar(struct scanner *scanner)
{
    if (*scanner->at != '"') {
        scanner->at += strcspn(scanner->at, " \t\r\n,]}");
        return;
    }
    while (*++scanner->at != '"')
        scanner->at += *scanner->at == '\\';
    scanner->at++;
}

static void scan_value(struct scanner *scanner, json_t *value)
{
    skip_punctuation(scanner);
    if (!json_is_object(value) && !json_is_array(value)) {
        skip_scalar(scanner);
        return;
    }
    scanner->at++;
    size_t position = 0;
    for (; position < json_array_size(value); position++) {
        json_lines_mark(scanner->lines, value, position, skip_punctuation(scanner));
        scan_value(scanner, json_array_get(value, position));
    }
    for (void *at = json_object_iter(value); at; at = json_object_iter_next(value, at)) {
        json_lines_mark(scanner->lines, value, position++, skip_punctuation(scanner));
        skip_scalar(scanner);
        scan_value(scanner, json_object_iter_value(at));
    }
}

size_t json_lines_scan(struct json_lines *lines, json_t *root, const char *text)
{
    struct scanner scanner = {lines, text, 1};
    size_t first = skip_punctuation(&scanner);
    scan_value(&scanner, root);
    return first;
}

void json_lines_free(struct json_lines *lines)
{
    buffer_free(&lines->marks);
}
