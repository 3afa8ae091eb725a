/* `hboned doctor`: examines the running daemon or, failing that, what a start would meet. */
#include "cli/doctor/doctor.h"

#include "base/clock.h"
#include "base/file.h"
#include "cli/daemon_client.h"
#include "cli/options.h"
#include "cli/print.h"
#include "cli/tools.h"
#include "grpc/grpc.h"
#include "io/netns.h"
#include "log/log.h"
#include "process/confinement.h"
#include "source/file/config_source.h"
#include "source/sources.h"
#include "source/spiffe/spiffe.h"
#include "tls/tls_context.h"
#include "json/json_text.h"

#include <linux/sockios.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <unistd.h>

void doctor_find(struct findings *findings, enum grade grade, const char *check, const char *cure,
                 const char *format, ...)
{
    static const char *const grades[] = {"ok", "warn", "FAIL"};
    char finding[2 * KIB];
    FORMAT_INTO(finding, format);
    findings->failures += grade == GRADE_FAIL;
    json_t *json = json_pack("{ss ss so ss*}", "result", grades[grade], "check", check, "finding",
                             json_text(finding), "cure", grade == GRADE_OK ? NULL : cure);
    json_append(&findings->list, json);
}

static void check_missing_policies(struct findings *findings, const char *title, const json_t *rows)
{
    for (size_t i = 0; i < json_array_size(rows); i++) {
        const json_t *row = json_array_get(rows, i);
        doctor_find(
            findings, json_is_true(json_object_get(row, "overdue")) ? GRADE_FAIL : GRADE_WARN,
            "policies", member_text(row, "cure"), "%s: %s", title, member_text(row, "cause"));
    }
}

static void check_served_pod(struct findings *findings, const json_t *row, long pid)
{
    struct examined_pod pod = {.title = member_text(row, "pod"),
                               .namespace_fd = -1,
                               .keeps_source = json_is_true(json_object_get(row, "keepsSource")),
                               .is_served = true};
    if (strcmp(member_text(row, "state"), "pending") == 0) {
        doctor_find(
            findings, GRADE_FAIL, "pods",
            "The log says why. Most often a program in the pod has one of the proxy's ports",
            "%s could not be enrolled", pod.title);
        return;
    }
    bool is_own = strcmp(member_text(row, "place"), "own pod") == 0;
    if (strcmp(member_text(row, "state"), "served") != 0)
        doctor_find(findings, is_own ? GRADE_WARN : GRADE_FAIL, "pods",
                    "Check that istiod knows the pod or the WorkloadEntry by this name, and that "
                    "NODE_NAME is this node's name",
                    "%s has no workload record, so its connections are refused", pod.title);
    check_missing_policies(findings, pod.title, json_object_get(row, "missingPolicies"));
    /* A node proxy's own pod is not captured. A dedicated proxy's must be. */
    if (is_own && !pod.keeps_source)
        return;
    const json_t *addresses = json_object_get(row, "addresses");
    for (size_t i = 0; i < json_array_size(addresses); i++) {
        const char *text = json_string_value(json_array_get(addresses, i));
        *(text && strchr(text, ':') ? &pod.has_v6 : &pod.has_v4) = true;
    }
    if (!is_own && strcmp(member_text(row, "place"), "host") != 0) {
        struct error error = {"no descriptor came"};
        struct daemon_request request = {pid, "/namespace", {{"uid", member_text(row, "uid")}}};
        int socket_fd = -1;
        json_decref(daemon_client_ask(&request, &socket_fd, &error));
        if (socket_fd >= 0 && (pod.namespace_fd = ioctl(socket_fd, SIOCGSKNS)) < 0)
            error_set(&error, "cannot find its namespace, which takes NET_ADMIN: %s",
                      strerror(errno));
        file_close(socket_fd);
        if (pod.namespace_fd < 0) {
            doctor_find(findings, GRADE_WARN, "capture", "Run doctor again",
                        "%s was not checked: %s", pod.title, error.text);
            return;
        }
    }
    doctor_check_pod(findings, &pod);
    file_close(pod.namespace_fd);
}

static void check_certificate(struct findings *findings, const json_t *row)
{
    const char *key = member_text(row, "key");
    const char *cause = member_text(row, "cause");
    const char *cure = member_text(row, "cure");
    if (!json_is_integer(json_object_get(row, "secondsLeft"))) {
        doctor_find(findings, *cause ? GRADE_FAIL : GRADE_WARN, "certificates",
                    *cure ? cure : "Run doctor again in a moment", "%s: none yet: %s", key,
                    *cause ? cause : "the CA has not answered");
        return;
    }
    doctor_check_certificate(findings, key, member_number(row, "ageSeconds"),
                             member_number(row, "secondsLeft"), member_text(row, "fault"));
    if (*cure)
        doctor_find(findings, GRADE_WARN, "certificates", cure, "%s: it is not being renewed: %s",
                    key, member_text(row, "lastFailure"));
}

static const char *readiness_cure(const char *readiness)
{
    if (strstr(readiness, "capture rules"))
        return "Traffic may be in plaintext. Remove the cause, and reload the daemon";
    if (strstr(readiness, "state manager"))
        return "istiod has not sent the mesh. Check XDS_ADDRESS, and the log's target xds";
    if (strstr(readiness, "proxy manager"))
        return "Check that istio-cni runs on this node, and that INPOD_UDS is its socket";
    return "Wait for the daemon to stop, and start it again";
}

static void check_library(struct findings *findings, const char *name, bool is_fips,
                          const char *policy)
{
    doctor_find(findings,
                grade_unless(is_fips || strncmp(policy, "fips", strlen("fips")) != 0, GRADE_WARN),
                "library",
                "The policy only restricts algorithms. For a FIPS module, build on one with make "
                "BORINGSSL=PREFIX",
                "%s, %s FIPS mode%s%s", name, is_fips ? "in" : "not in",
                *policy ? ", under the policy " : "", policy);
}

static void check_carrier(struct findings *findings, const json_t *carrier)
{
    if (!carrier) {
        doctor_find(findings, GRADE_WARN, "confinement",
                    "Upgrade the running daemon to this release",
                    "one process both holds the keys and reads the network");
        return;
    }
    bool is_bare = member_number(carrier, "capabilities") == 0;
    doctor_find(findings, grade_unless(is_bare, GRADE_FAIL), "confinement",
                "Report this as a fault", "the carrier, process %lld, has %s",
                (long long)member_number(carrier, "pid"),
                is_bare ? "no capability, key or namespace" : "capabilities");
    long long landlock = member_number(carrier, "landlockVersion");
    if (landlock > 0)
        doctor_find(findings, GRADE_OK, "confinement", NULL,
                    "Landlock, in version %lld, keeps it from all files too", landlock);
    else
        doctor_find(findings, GRADE_WARN, "confinement",
                    "For a second wall, use Linux 5.13 or later with landlock among its security "
                    "modules, and let the container or the unit make the landlock_* calls",
                    "the carrier is not under Landlock");
    long long deaths = member_number(carrier, "deaths");
    if (deaths > 0)
        doctor_find(findings, GRADE_WARN, "confinement",
                    "Look for \"the carrier died\" in the log, and report the lines before it",
                    "%lld carrier%s died", deaths, deaths == 1 ? " has" : "s have");
}

static void check_daemon(struct findings *findings, const json_t *status, long pid)
{
    const json_t *process = json_object_get(status, "process");
    const json_t *pods = json_object_get(status, "pods");
    const char *readiness = member_text(status, "readiness");
    const char *fault = member_text(json_object_get(status, "file"), "captureFault");
    doctor_find(findings, grade_unless(json_is_true(json_object_get(status, "ready")), GRADE_FAIL),
                "sockets", readiness_cure(readiness), "the daemon answers: %s%s%s", readiness,
                *fault ? ": " : "", fault);
    bool enters_namespaces = false;
    for (size_t i = 0; i < json_array_size(pods); i++)
        enters_namespaces |= !strcmp(member_text(json_array_get(pods, i), "place"), "namespace");
    doctor_check_capabilities(findings, (uint64_t)member_number(process, "capabilities"),
                              enters_namespaces);
    const json_t *tls = json_object_get(status, "tls");
    if (tls)
        check_library(findings, member_text(tls, "library"),
                      json_is_true(json_object_get(tls, "fipsMode")),
                      member_text(tls, "compliancePolicy"));
    bool filtered = json_is_true(json_object_get(process, "systemCallFilter"));
    doctor_find(findings, grade_unless(filtered, GRADE_WARN), "capabilities",
                "Set systemCallFilter to true", "system calls are %sfiltered",
                filtered ? "" : "not ");
    check_carrier(findings, json_object_get(process, "carrier"));
    doctor_check_descriptors(findings, member_number(process, "openDescriptors"),
                             member_number(process, "descriptorLimit"));
    const json_t *certificates = json_object_get(status, "certificates");
    for (size_t i = 0; i < json_array_size(certificates); i++)
        check_certificate(findings, json_array_get(certificates, i));
    for (size_t i = 0; i < json_array_size(pods); i++)
        check_served_pod(findings, json_array_get(pods, i), pid);
}

static void check_certificate_file(struct findings *findings, const struct local_workload *workload)
{
    int64_t now_ms = clock_wall_ms();
    struct error fault;
    doctor_check_certificate(findings, workload->uid,
                             (now_ms - credential_start_ms(workload->credential)) / 1000,
                             (credential_expiry_ms(workload->credential) - now_ms) / 1000,
                             local_workload_audit(workload, &fault) ? "" : fault.text);
}

static void check_local_workload(struct findings *findings, const struct local_workload *workload)
{
    const struct workload *record = mesh_find_local(mesh_lock(), workload->name,
                                                    workload->namespace, workload->service_account);
    struct examined_pod pod = {.title = workload->uid,
                               .namespace_fd = -1,
                               .has_v4 = record && workload_first_ip(record, true),
                               .has_v6 = record && workload_first_ip(record, false),
                               .keeps_source = settings.original_source != TRISTATE_OFF};
    mesh_unlock();
    struct error error;
    if (workload->namespace_path &&
        (pod.namespace_fd = netns_open(workload->namespace_path, &error)) < 0)
        doctor_find(findings, GRADE_FAIL, "pods", "Make the namespace, or correct networkNamespace",
                    "%s: %s", workload->uid, error.text);
    else
        doctor_check_pod(findings, &pod);
    file_close(pod.namespace_fd);
}

/* The agent would attest doctor, not the daemon, so there is no more to learn without one. */
static void check_agent_sockets(struct findings *findings)
{
    const char *addresses[3] = {0};
    spiffe_check_settings(addresses, &(struct error){0});
    for (size_t i = 0; addresses[i]; i++) {
        const char *path = grpc_address_path(addresses[i]);
        if (!path)
            continue;
        bool is_there = access(path, W_OK) == 0;
        doctor_find(findings, grade_unless(is_there, GRADE_FAIL), "certificates",
                    "Start the SPIFFE agent, or correct the address", "the agent's socket %s: %s",
                    path, is_there ? "it is there" : strerror(errno));
    }
}

/* Returns whether the file names a namespace. With `in_depth`, examines its workloads too. */
static bool check_file(struct findings *findings, const char *path, bool in_depth)
{
    struct error error;
    struct config_file config = {0};
    struct mesh_change mesh = {0};
    bool good = log_replace_filter("off", &error) && sources_load(path, &error) &&
                config_source_check(false, &error) && config_file_read(path, &config, &error) &&
                config_file_read_mesh(&config, &mesh, &error) &&
                config_file_read_credentials(&config, &error) && mesh_replace_local(&mesh, &error);
    doctor_find(findings, grade_unless(good, GRADE_FAIL), "file",
                "Correct it: neither a start nor a reload would take it", "%s%s",
                good ? path : error.text, good ? " is valid" : "");
    bool names_a_namespace = false;
    for (size_t i = 0; good && i < config.workload_count; i++) {
        names_a_namespace |= config.workloads[i].namespace_path != NULL;
        if (config.workloads[i].credential)
            check_certificate_file(findings, &config.workloads[i]);
        if (in_depth)
            check_local_workload(findings, &config.workloads[i]);
    }
    if (good && in_depth && sources.identities == IDENTITIES_FROM_SPIFFE)
        check_agent_sockets(findings);
    if (good && config.host)
        doctor_check_host(findings, &config);
    mesh_change_discard(&mesh);
    config_file_free(&config);
    return names_a_namespace;
}

/* The daemon may have other variables than we do, so a file that it has taken is not judged. */
static void check_served_file(struct findings *findings, const json_t *file, bool is_checked)
{
    const char *path = member_text(file, "path");
    struct config_file config = {0};
    config_file_read(path, &config, &(struct error){0});
    bool same = strcmp(config.digest, member_text(file, "digest")) == 0;
    config_file_free(&config);
    doctor_find(findings, grade_unless(same, GRADE_WARN), "file", "Reload the daemon",
                "the daemon has %s of %s", same ? "the present version" : "an older version", path);
    if (!same && !is_checked)
        check_file(findings, path, false);
}

static void examine(struct findings *findings, const char *config_path, long pid)
{
    struct error error;
    json_t *status =
        daemon_client_ask(&(struct daemon_request){.pid = pid, .path = "/status"}, NULL, &error);
    bool none_runs = !status && errno == ECONNREFUSED;
    doctor_check_kernel(findings);
    doctor_check_clock(findings);
    bool enters_namespaces = !config_path || check_file(findings, config_path, none_runs);
    if (status) {
        const json_t *file = json_object_get(status, "file");
        if (json_is_object(file))
            check_served_file(findings, file, config_path != NULL);
        check_daemon(findings, status, pid);
        json_decref(status);
    } else if (none_runs) {
        struct rlimit limit = {0};
        getrlimit(RLIMIT_NOFILE, &limit);
        doctor_check_capabilities(findings, confinement_capabilities(), enters_namespaces);
        check_library(findings, tls_library_name(), tls_library_is_fips(),
                      settings.compliance_policy);
        doctor_check_descriptors(findings, 0, (int64_t)MIN(limit.rlim_max, INT32_MAX));
        doctor_find(findings, config_path ? GRADE_WARN : GRADE_FAIL, "sockets",
                    "Start it, or run doctor where it runs", "%s", error.text);
    } else {
        doctor_find(findings, GRADE_FAIL, "sockets",
                    "Run doctor as root, and read the daemon's log", "%s", error.text);
    }
}

static void print_findings(const json_t *list)
{
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *row = json_array_get(list, i);
        print_line("%-4s  %-12s  %s", member_text(row, "result"), member_text(row, "check"),
                   member_text(row, "finding"));
        if (*member_text(row, "cure"))
            print_line("%20scure: %s", "", member_text(row, "cure"));
    }
}

bool doctor_command(int argc, char **argv, struct error *error)
{
    const char *config_path = NULL;
    bool as_json = false;
    long pid = 0;
    const struct command_option options[] = {{"config", .text = &config_path},
                                             {"json", .flag = &as_json},
                                             {"pid", .number = &pid, .most = INT32_MAX},
                                             {0}};
    if (!options_parse(argc, argv, options, error))
        return false;
    if (optind != argc)
        return error_set(error, "usage: hboned doctor [--config FILE] [--json] [--pid PID]");
    struct findings findings = {.list = json_array()};
    examine(&findings, config_path, pid);
    if (!findings.list)
        return error_set(error, "out of memory");
    (as_json ? print_json : print_findings)(findings.list);
    json_decref(findings.list);
    return findings.failures == 0 || error_set(error, "failed checks: %u", findings.failures);
}
