/* The documents of several JSON and YAML files, and where each of their values stands. A reader
 * that is given these names the file and the line of a fault, also in a tree that was made from
 * them. The documents must not be changed. No I/O. */
#pragma once

#include "json/json_lines.h"
#include "json/json_reader.h"

enum {
    JSON_MOST_NOTES = 100
};

/* Starts zeroed. */
struct json_files {
    const char *title; /* the caller's: of them all, for a fault that lies in no one file */
    json_t *documents; /* their roots, in order; JSON's null for an empty one */
    json_t *paths;     /* of the file that each is in */
    json_t *notes;     /* texts, from json_read_note */
    struct json_lines lines;
    struct buffer origins;
};

/* Adds the documents of a file: JSON or YAML by the end of `path` or else, JSON if it begins with a
 * brace. `text` is followed by a NUL. */
bool json_files_parse(struct json_files *files, const char *path, const struct buffer *text,
                      struct error *error);
/* Faults in `made` are from now on laid at `original`. Returns `made`, which may be NULL. */
json_t *json_files_derive(struct json_files *files, json_t *made, const json_t *original);
void json_files_free(struct json_files *files);

/* As json_reader_begin, for a document or a tree that was made from them. */
struct json_node json_files_read(struct json_files *files, struct json_reader *reader, json_t *root,
                                 struct error *error);

/* For json_reader.c: puts the file, the path and the line around `message`. The line is that of the
 * node's member `key`, unless that is NULL. */
void json_files_place(const struct json_files *files, const struct json_node *node, const char *key,
                      struct error *message);
