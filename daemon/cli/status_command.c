#include "admin/status.h"
#include "cli/daemon_client.h"
#include "cli/options.h"
#include "cli/print.h"
#include "cli/tools.h"

#include <inttypes.h>

static const struct column pod_columns[] = {
    {"POD", .key = "pod"},
    {"STATE", .key = "state"},
    {"ADDRESSES", .key = "addresses"},
    {"IDENTITY", .key = "identity"},
    {0},
};
static const struct column certificate_columns[] = {
    {"IDENTITY", .key = "identity"},
    {"STATE", .key = "state"},
    {"TIME LEFT", "secondsLeft", CELL_SECONDS},
    {"CAUSE", .key = "cause"},
    {0},
};
static const struct column tunnel_columns[] = {
    {"POD", .key = "pod"},
    {"DIRECTION", .key = "direction"},
    {"STATE", .key = "state"},
    {"PEER", .key = "peer"},
    {"STREAMS", .key = "streams"},
    {"BLOCKED", .key = "blockedStreams"},
    {"RTT", "roundTripMicroseconds", CELL_MICROSECONDS},
    {"SEND WINDOW", .key = "sendWindow"},
    {"RECEIVE WINDOW", .key = "receiveWindow"},
    {"IDENTITY", .key = "identity"},
    {0},
};
static const struct column flow_columns[] = {
    {"POD", .key = "pod"},
    {"DIRECTION", .key = "direction"},
    {"PROTOCOL", .key = "protocol"},
    {"SOURCE", .key = "source"},
    {"DESTINATION", .key = "destination"},
    {"NEXT HOP", .key = "nextHop"},
    {"AGE", "ageSeconds", CELL_SECONDS},
    {"SENT", .key = "bytesSent"},
    {"RECEIVED", .key = "bytesReceived"},
    {0},
};

static void print_section(const char *title, const struct column *columns, const json_t *rows,
                          int64_t total)
{
    int64_t listed = (int64_t)json_array_size(rows);
    printf("\n%s: %" PRId64, title, MAX(total, listed));
    if (total > listed)
        printf(", of which %" PRId64 " are listed; see --limit and --pod", listed);
    putchar('\n');
    print_table(columns, rows);
}

static void print_status(const json_t *status)
{
    print_line("hboned %s: %s", member_text(status, "version"), member_text(status, "readiness"));
    const char *fault = member_text(json_object_get(status, "file"), "captureFault");
    if (*fault)
        print_line("Capture: %s", fault);
    print_section("Pods", pod_columns, json_object_get(status, "pods"), 0);
    print_section("Certificates", certificate_columns, json_object_get(status, "certificates"), 0);
    print_section("Tunnels", tunnel_columns, json_object_get(status, "tunnels"),
                  member_number(status, "tunnelCount"));
    print_section("Flows", flow_columns, json_object_get(status, "flows"),
                  member_number(status, "flowCount"));
}

bool status_command(int argc, char **argv, struct error *error)
{
    const char *pod = "";
    bool as_json = false;
    long limit = 100, pid = 0;
    const struct command_option options[] = {
        {"json", .flag = &as_json},
        {"limit", .number = &limit, .most = STATUS_MOST_LISTED},
        {"pod", .text = &pod},
        {"pid", .number = &pid, .most = INT32_MAX},
        {0}};
    if (!options_parse(argc, argv, options, error))
        return false;
    if (optind != argc)
        return error_set(error,
                         "usage: hboned status [--pod POD] [--limit N] [--json] [--pid PID]");
    char digits[24];
    snprintf(digits, sizeof digits, "%ld", limit);
    json_t *status = daemon_client_ask(
        &(struct daemon_request){pid, "/status", {{"limit", digits}, {"pod", pod}}}, NULL, error);
    if (!status)
        return false;
    bool found = !*pod || json_array_size(json_object_get(status, "pods")) > 0;
    if (found)
        (as_json ? print_json : print_status)(status);
    json_decref(status);
    return found || error_set(error, "the daemon serves no pod \"%s\"", pod);
}
