#include "cli/print.h"

#include <inttypes.h>

enum {
    MOST_COLUMNS = 16,
    CELL_SIZE = 512,
    FIRST_OF_UTF8_CONTROLS = 0xc2, /* U+0080 to U+009F */
};

void print_tame(char *text)
{
    for (unsigned char *at = (unsigned char *)text; *at; at++) {
        if (at[0] == FIRST_OF_UTF8_CONTROLS && at[1] >= 0x80 && at[1] <= 0x9f)
            at[0] = at[1] = '?';
        if (*at < ' ' || *at == 0x7f)
            *at = '?';
    }
}

void print_line(const char *format, ...)
{
    char line[4 * KIB];
    FORMAT_INTO(line, format);
    print_tame(line);
    puts(line);
}

void print_warning(const char *format, ...)
{
    char line[4 * KIB];
    FORMAT_INTO(line, format);
    print_tame(line);
    fprintf(stderr, "hboned: warning: %s\n", line);
}

void print_json(const json_t *json)
{
    json_dumpf(json, stdout, JSON_INDENT(2) | JSON_ENSURE_ASCII);
    putchar('\n');
}

const char *member_text(const json_t *object, const char *key)
{
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

int64_t member_number(const json_t *object, const char *key)
{
    return json_integer_value(json_object_get(object, key));
}

struct span_text span_text(int64_t seconds)
{
    static const struct {
        int64_t larger_s;
        int64_t smaller_s;
        const char *names;
    } units[] = {{86400, 3600, "dh"}, {3600, 60, "hm"}, {60, 1, "ms"}};
    struct span_text out;
    snprintf(out.text, sizeof out.text, "%" PRId64 "s", seconds);
    for (size_t i = 0; i < ARRAY_LENGTH(units); i++) {
        lldiv_t parts = lldiv(seconds, units[i].larger_s);
        if (parts.quot != 0) {
            snprintf(out.text, sizeof out.text, "%lld%c%lld%c", parts.quot, units[i].names[0],
                     llabs(parts.rem) / units[i].smaller_s, units[i].names[1]);
            break;
        }
    }
    return out;
}

/* A NULL `row` stands for the titles. */
static void write_cell(const struct column *column, const json_t *row, char cell[CELL_SIZE])
{
    const json_t *value = json_object_get(row, column->key);
    int64_t number = json_integer_value(value);
    if (!row || json_is_string(value))
        snprintf(cell, CELL_SIZE, "%s", row ? json_string_value(value) : column->title);
    else if (!json_is_integer(value))
        snprintf(cell, CELL_SIZE, "%s", json_array_size(value) > 0 ? "" : "-");
    else if (column->form == CELL_SECONDS)
        snprintf(cell, CELL_SIZE, "%s", span_text(number).text);
    else if (column->form == CELL_MICROSECONDS)
        snprintf(cell, CELL_SIZE, "%.2fms", (double)number / 1000);
    else
        snprintf(cell, CELL_SIZE, "%" PRId64, number);
    for (size_t i = 0; i < json_array_size(value); i++) {
        size_t length = strlen(cell);
        const char *text = json_string_value(json_array_get(value, i));
        snprintf(cell + length, CELL_SIZE - length, "%s%s", i > 0 ? "," : "", text ? text : "");
    }
    print_tame(cell);
}

void print_table(const struct column *columns, const json_t *rows)
{
    size_t count = json_array_size(rows);
    int widths[MOST_COLUMNS] = {0};
    char cell[CELL_SIZE];
    for (size_t row = 0; row <= count; row++) {
        for (size_t i = 0; columns[i].title; i++) {
            write_cell(&columns[i], json_array_get(rows, row), cell);
            widths[i] = MAX(widths[i], (int)strlen(cell));
        }
    }
    for (size_t line = 0; count > 0 && line <= count; line++) {
        for (size_t i = 0; columns[i].title; i++) {
            write_cell(&columns[i], line > 0 ? json_array_get(rows, line - 1) : NULL, cell);
            printf("  %-*s", columns[i + 1].title ? widths[i] : 0, cell);
        }
        putchar('\n');
    }
}
