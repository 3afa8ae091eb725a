#include "cli/flows/log_files.h"

#include "cli/print.h"

#include <inttypes.h>
#include <unistd.h>
#include <zlib.h>

enum {
    MOST_WARNINGS = 5
};

struct reader {
    gzFile file;
    const char *title;
    size_t number; /* of the line at hand */
    char line[LOG_MOST_LINE_BYTES + 2];
};

/* Returns its length, or 0 at the end. Of a longer line than the limit, the start is kept. */
static size_t read_line(struct reader *reader)
{
    z_off_t start = gztell(reader->file);
    if (!gzgets(reader->file, reader->line, sizeof reader->line))
        return 0;
    reader->number++;
    size_t length = (size_t)(gztell(reader->file) - start);
    for (int last = length > 0 ? reader->line[length - 1] : '\n';
         length > LOG_MOST_LINE_BYTES && last != '\n';)
        if ((last = gzgetc(reader->file)) < 0)
            break;
    return length;
}

static bool read_lines(struct reader *reader, struct edges *edges, struct error *error)
{
    for (size_t length; (length = read_line(reader)) > 0;) {
        /* As PowerShell saves what a command prints. */
        if (reader->number == 1 && (strncmp(reader->line, "\xff\xfe", 2) == 0 ||
                                    strncmp(reader->line, "\xfe\xff", 2) == 0))
            return error_set(error, "line 1: it is UTF-16; save the file as UTF-8");
        bool is_whole = length <= LOG_MOST_LINE_BYTES && strlen(reader->line) == length;
        struct flow_record record;
        const char *cause = "it is longer than 64 KiB, or holds a NUL";
        enum line_kind kind =
            flow_record_parse(reader->line, &record, is_whole ? &cause : &(const char *){0});
        if (kind == LINE_OTHER)
            continue;
        if (kind == LINE_ACCESS && is_whole) {
            if (!edges_add(edges, &record, error))
                return error_prefix(error, "line %zu", reader->number);
        } else if (edges->broken++ < MOST_WARNINGS) {
            print_warning("%s: line %zu is left out: %s", reader->title, reader->number, cause);
        }
    }
    int code;
    gzerror(reader->file, &code);
    return code == Z_OK ||
           error_set(error, "%s",
                     code == Z_ERRNO ? strerror(errno) : "its gzip data is damaged or cut short");
}

static bool read_file(const char *path, struct edges *edges, struct error *error)
{
    bool is_input = strcmp(path, "-") == 0;
    struct reader reader = {is_input ? gzdopen(dup(STDIN_FILENO), "r") : gzopen(path, "re"),
                            .title = is_input ? "standard input" : path};
    if (!reader.file)
        return error_set(error, "%s: %s", reader.title, strerror(errno));
    gzbuffer(reader.file, 128 * KIB);
    bool good = read_lines(&reader, edges, error);
    gzclose(reader.file);
    return good || error_prefix(error, "%s", reader.title);
}

bool log_files_read(char *const *paths, size_t count, struct edges *edges, struct error *error)
{
    if (count == 0 && isatty(STDIN_FILENO))
        return error_set(error, "name the files of access logs, or pipe them in: hboned watch "
                                "--json --for 1m | hboned ...");
    for (size_t i = 0; i < MAX(count, 1); i++)
        if (!read_file(count > 0 ? paths[i] : "-", edges, error))
            return false;
    if (edges->broken > MOST_WARNINGS)
        print_warning("%" PRIu64 " lines in all are left out", edges->broken);
    if (edges->lost > 0)
        print_warning("the watch lost %" PRIu64 " events, so flows may be missing", edges->lost);
    if (edges->index.count == 0)
        return error_set(error,
                         "%s: no line tells of a connection. Give access logs at the level info, "
                         "with one entry to a "
                         "line, or the output of hboned watch --json",
                         count == 0   ? "standard input"
                         : count == 1 ? paths[0]
                                      : "the files");
    return edges_finish(edges, error);
}
