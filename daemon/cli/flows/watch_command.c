/* `hboned watch`: prints flows as they open, close or are denied. It filters here, so that a filter
 * costs the daemon's workers nothing. */
#include "base/clock.h"
#include "base/name.h"
#include "cli/daemon_client.h"
#include "cli/flows/flow_record.h"
#include "cli/flows/workload_names.h"
#include "cli/options.h"
#include "cli/print.h"
#include "cli/tools.h"
#include "log/log_line.h"
#include "settings/duration.h"

#include <getopt.h>
#include <inttypes.h>
#include <poll.h>
#include <unistd.h>

struct watch {
    const char *pod; /* these four are NULL if they do not count */
    const char *namespace;
    const char *from;
    const char *to;
    long port;
    bool only_denied;
    bool only_dry_run;
    bool only_plaintext;
    bool as_json;
    long pid;
    long most; /* events to show; 0 for no end */
    int64_t until_ms;
    long shown;
};

enum ending {
    ENDING_DONE,
    ENDING_HANG_UP,
    ENDING_UNANSWERED,
    ENDING_FAULT,
};

/* By name, with or without what sets replicas apart; by identity; or by address or range. */
static bool is_called(const struct flow_end *end, const char *text)
{
    char family[HOSTNAME_SIZE];
    struct cidr range;
    snprintf(family, sizeof family, "%.*s", (int)family_name_length(end->name), end->name);
    const char *names[] = {end->name, family, end->app};
    for (size_t i = 0; i < ARRAY_LENGTH(names); i++)
        if (*names[i] && name_is_called(text, end->namespace, names[i]))
            return true;
    return strcmp(text, end->identity) == 0 ||
           (cidr_parse(text, &range) && cidr_contains(&range, &end->address.ip));
}

static bool is_to(const struct flow_record *record, const char *text)
{
    const char *service = record->fields.values[KEY_SERVICE];
    size_t length = strlen(text);
    return is_called(&record->destination, text) ||
           (strncmp(service, text, length) == 0 && (service[length] == '.' || !service[length]));
}

static bool is_wanted(const struct watch *watch, const struct flow_record *record)
{
    const struct flow_end *source = &record->source;
    const struct flow_end *destination = &record->destination;
    bool is_of_interest = (watch->only_denied && record->outcome == OUTCOME_DENIED) ||
                          (watch->only_dry_run && *record->fields.values[KEY_DRY_RUN_POLICY]);
    return (is_of_interest || !(watch->only_denied || watch->only_dry_run)) &&
           (!watch->only_plaintext || record->path == PATH_PLAINTEXT) &&
           (!watch->port || watch->port == record->port) &&
           (!watch->pod || is_called(source, watch->pod) || is_called(destination, watch->pod)) &&
           (!watch->namespace || strcmp(source->namespace, watch->namespace) == 0 ||
            strcmp(destination->namespace, watch->namespace) == 0) &&
           (!watch->from || is_called(source, watch->from)) &&
           (!watch->to || is_to(record, watch->to));
}

static void print_end(const struct flow_end *end, const char *otherwise, uint16_t port)
{
    if (*end->name)
        printf("%s/%s", end->namespace, end->name);
    else
        printf("%s", *otherwise ? otherwise : ip_text(&end->address.ip).text);
    if (port)
        printf(":%u", port);
    if (*end->identity)
        printf(" (%s)", end->identity);
}

static void print_field(const char *before, const char *value)
{
    if (*value)
        printf("%s%s", before, value);
}

/* Every value is printable ASCII already. */
static void print_record(const struct flow_record *record)
{
    static const char *const verdicts[] = {"allowed", "DENIED", "failed"};
    const char *const *values = record->fields.values;
    const char *clock = strchr(values[KEY_TIME], 'T');
    printf("%.12s %-5s %-3s ", clock ? clock + 1 : "", values[KEY_EVENT],
           record->inbound ? "in" : "out");
    print_end(&record->source, "", 0);
    fputs(" -> ", stdout);
    bool is_relayed = record->path == PATH_WAYPOINT || record->path == PATH_GATEWAY;
    if (is_relayed)
        printf("%s:%u via ",
               *values[KEY_SERVICE] ? values[KEY_SERVICE] : ip_text(&record->addressed).text,
               record->port);
    print_end(&record->destination, is_relayed ? "" : values[KEY_SERVICE],
              is_relayed ? 0 : record->port);
    printf("%s %s",
           record->path == PATH_UNKNOWN     ? ""
           : record->path == PATH_PLAINTEXT ? " PLAINTEXT"
                                            : " mTLS",
           verdicts[record->outcome]);
    print_field(" by ", values[KEY_POLICY]);
    print_field(", would be denied by ", values[KEY_DRY_RUN_POLICY]);
    if (record->bytes > 0 || strcmp(values[KEY_EVENT], "close") == 0)
        printf(", sent %s, received %s in %s", values[KEY_BYTES_SENT], values[KEY_BYTES_RECEIVED],
               values[KEY_DURATION]);
    print_field(": ", values[KEY_ERROR]);
    putchar('\n');
}

static void show(struct watch *watch, const char *line, size_t length)
{
    char copy[LOG_LINE_SIZE];
    snprintf(copy, sizeof copy, "%.*s", (int)length, line);
    struct flow_record record;
    if (flow_record_parse(copy, &record, &(const char *){0}) != LINE_ACCESS ||
        (record.lost == 0 && !is_wanted(watch, &record)))
        return;
    watch->shown += record.lost == 0;
    if (watch->as_json)
        printf("%.*s\n", (int)length, line);
    else if (record.lost > 0)
        printf("%" PRIu64 " events were lost here, because this watch did not keep up\n",
               record.lost);
    else
        print_record(&record);
}

static bool is_done(const struct watch *watch)
{
    return (watch->most > 0 && watch->shown >= watch->most) ||
           clock_monotonic_ms() >= watch->until_ms;
}

static void show_whole_lines(struct watch *watch, struct buffer *unread)
{
    const char *line = (const char *)unread->data;
    for (const char *end; !is_done(watch) && (end = strchr(line, '\n')); line = end + 1)
        show(watch, line, (size_t)(end - line));
    buffer_drop(unread, (size_t)(line - (const char *)unread->data));
}

/* False at the end of the stream. */
static bool receive(const struct watch *watch, int fd, struct buffer *unread)
{
    int64_t left_ms = MAX(watch->until_ms - clock_monotonic_ms(), 0);
    if (poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, (int)MIN(left_ms, INT32_MAX)) <= 0)
        return true;
    char bytes[64 * KIB];
    ssize_t length = read(fd, bytes, sizeof bytes);
    return length > 0 && buffer_append(unread, bytes, (size_t)length);
}

static enum ending fault(struct error *error, const char *cause)
{
    error_set(error, "%s", cause);
    return ENDING_FAULT;
}

static enum ending follow(struct watch *watch, int fd, bool is_first, struct buffer *unread,
                          struct error *error)
{
    const char *body = NULL;
    while (!body && !is_done(watch)) {
        bool goes_on = receive(watch, fd, unread);
        if (!(body = daemon_client_find_body(unread, error)) && !goes_on)
            return unread->length == 0 ? ENDING_UNANSWERED : ENDING_FAULT;
    }
    if (!body)
        return fault(error, "the daemon does not answer");
    buffer_drop(unread, (size_t)(body - (const char *)unread->data));
    if (!is_first)
        print_warning("the daemon was replaced, and what happened meanwhile is missing");
    fputs("hboned: watching\n", stderr);
    do {
        show_whole_lines(watch, unread);
        if (fflush(stdout) != 0)
            return fault(error, "cannot write to stdout");
    } while (!is_done(watch) && receive(watch, fd, unread));
    return is_done(watch) ? ENDING_DONE : ENDING_HANG_UP;
}

/* A successor listens before the daemon that it follows exits. */
static bool follow_daemons(struct watch *watch, struct error *error)
{
    enum ending ending = ENDING_HANG_UP;
    unsigned misses = 0;
    for (bool is_first = true; ending == ENDING_HANG_UP; is_first = false) {
        int fd = daemon_client_open(&(struct daemon_request){.pid = watch->pid, .path = "/watch"},
                                    error);
        if (fd < 0)
            return !is_first && error_set(error, "the daemon has stopped");
        struct buffer unread = {0};
        ending = follow(watch, fd, is_first, &unread, error);
        /* A keeper that is stopping listens a moment longer than its carrier answers. */
        misses = ending == ENDING_UNANSWERED ? misses + 1 : 0;
        if (!is_first && misses == 1)
            ending = ENDING_HANG_UP;
        buffer_free(&unread);
        close(fd);
    }
    return ending == ENDING_DONE;
}

bool watch_command(int argc, char **argv, struct error *error)
{
    struct watch watch = {.until_ms = INT64_MAX};
    const char *duration = NULL;
    const struct command_option options[] = {{"pod", .text = &watch.pod},
                                             {"namespace", .text = &watch.namespace},
                                             {"from", .text = &watch.from},
                                             {"to", .text = &watch.to},
                                             {"port", .number = &watch.port, .most = UINT16_MAX},
                                             {"denied", .flag = &watch.only_denied},
                                             {"dry-run", .flag = &watch.only_dry_run},
                                             {"plaintext", .flag = &watch.only_plaintext},
                                             {"json", .flag = &watch.as_json},
                                             {"for", .text = &duration},
                                             {"count", .number = &watch.most, .most = INT32_MAX},
                                             {"pid", .number = &watch.pid, .most = INT32_MAX},
                                             {0}};
    if (!options_parse(argc, argv, options, error))
        return false;
    if (optind != argc)
        return error_set(error, "usage: hboned watch [FILTER...] [--json] [--for DURATION] "
                                "[--count N]; see hboned --help");
    int64_t duration_ms;
    if (duration && (!duration_parse(duration, true, &duration_ms) || duration_ms == 0))
        return error_set(error, "--for takes a duration, such as 30s or 1h");
    if (duration)
        watch.until_ms = clock_monotonic_ms() + duration_ms;
    return follow_daemons(&watch, error);
}
