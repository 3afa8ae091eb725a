/* Output for people. Names come from peers and configs, and must not steer the terminal. */
#pragma once

#include "base/error.h"

#include <jansson.h>

/* Puts "?" in place of each control character. */
void print_tame(char *text);
/* A tamed line on stdout. */
void print_line(const char *format, ...) PRINTF_LIKE(1, 2);
/* A tamed line on stderr, for what does not stop the command. */
void print_warning(const char *format, ...) PRINTF_LIKE(1, 2);
void print_json(const json_t *json);

/* Members of an object: "" or 0 if they are missing. */
const char *member_text(const json_t *object, const char *key);
int64_t member_number(const json_t *object, const char *key);

struct span_text {
    char text[48];
};
/* In its two largest units, as "23h59m". */
struct span_text span_text(int64_t seconds);

struct column {
    const char *title; /* NULL ends a list */
    const char *key;
    enum {
        CELL_PLAIN,
        CELL_SECONDS,
        CELL_MICROSECONDS,
    } form;
};
/* One line for each object of `rows`, after the titles. Nothing if there is none. */
void print_table(const struct column *columns, const json_t *rows);
