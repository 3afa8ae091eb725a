#include "capture/warden.h"

#include "capture/keeping.h"
#include "capture/last_good.h"
#include "capture/routes.h"
#include "capture/watch.h"
#include "process/child.h"

#include <malloc.h>
#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>
#include <unistd.h>

enum {
    RETRY_MS = 1000
};

struct warden {
    const char *config_path;
    int link_fd;
    struct keeping keeping;
    enum rules_state reported;
};

static void report(struct warden *warden, uint32_t number, const struct error *fault)
{
    struct warden_report report = {.number = number};
    warden->reported = report.state = keeping_state(&warden->keeping, &report.cause);
    if (fault)
        error_set(&report.fault, "%s", fault->text);
    send(warden->link_fd, &report, sizeof report, MSG_NOSIGNAL);
}

/* False once the daemon has gone. */
static bool receive(const struct warden *warden, struct warden_request *out)
{
    return TEMP_FAILURE_RETRY(recv(warden->link_fd, out, sizeof *out, 0)) == sizeof *out;
}

static bool read_rules(const char *path, const char *digest, struct rule_set *out,
                       struct error *error)
{
    struct config_file config = {0};
    bool good = config_file_read(path, &config, error) &&
                (memcmp(config.digest, digest, sizeof config.digest) == 0 ||
                 error_set(error, "%s: it changed while it was being read", path)) &&
                (config.workload_count == 0 || !config.settings.proxy_enabled ||
                 rule_set_make(&config, &(struct capture_options){0}, out, error));
    config_file_free(&config);
    return good;
}

static void review_all(struct warden *warden)
{
    for (size_t i = 0; i < warden->keeping.places.count; i++)
        keeping_review(&warden->keeping, i);
}

/* A successor that did not take over has saved its own rules, so ours are saved again. */
static void renew(struct warden *warden)
{
    review_all(warden);
    keeping_renew(&warden->keeping, RULES_CHANGED);
    if (warden->keeping.kept)
        last_good_save(warden->config_path, &warden->keeping.rules, &(struct error){0});
}

static void apply(struct warden *warden, const struct warden_request *request)
{
    struct keeping next = {0};
    struct error error;
    bool good = read_rules(warden->config_path, request->digest, &next.rules, &error) &&
                (keeping_begin(&next, &error) || error_prefix(&error, "capture rules"));
    report(warden, request->number, good ? NULL : &error);
    struct warden_request verdict = {0};
    if (!receive(warden, &verdict))
        _exit(EXIT_SUCCESS); /* with the daemon dead, the new rules fail closed */
    if (good && verdict.order == WARDEN_CONFIRM) {
        keeping_free(&warden->keeping);
        warden->keeping = next;
        good = last_good_save(warden->config_path, &next.rules, &error);
    } else {
        keeping_undo(&next);
        keeping_free(&next);
        renew(warden);
    }
    malloc_trim(0); /* a parsed file is many times the size of its rules */
    report(warden, verdict.number, good ? NULL : &error);
}

static void obey(struct warden *warden, const struct warden_request *request)
{
    struct error note = {""};
    if (request->order == WARDEN_APPLY) {
        apply(warden, request);
        return;
    }
    if (request->order == WARDEN_RENEW)
        renew(warden);
    else if (request->order == WARDEN_FALL_BACK)
        last_good_fall_back(warden->config_path, NULL, &note);
    report(warden, request->number, &note);
}

/* The daemon hears of a loss before the repair, which may be slow or fail. */
static void repair(struct warden *warden)
{
    struct error cause;
    if (keeping_state(&warden->keeping, &cause) != warden->reported)
        report(warden, 0, NULL);
    if (warden->reported != RULES_LOST)
        return;
    keeping_renew(&warden->keeping, RULES_LOST);
    report(warden, 0, NULL);
}

static _Noreturn void keep(struct warden *warden)
{
    int routes_fd = routes_watch_open();
    static struct pollfd waits[2 + CONFIG_MOST_LOCAL_WORKLOADS];
    for (;;) {
        size_t count = warden->keeping.places.count;
        for (size_t i = 0; i < count; i++)
            waits[i] =
                (struct pollfd){.fd = keeping_watch_fd(&warden->keeping, i), .events = POLLIN};
        waits[count] = (struct pollfd){.fd = warden->link_fd, .events = POLLIN};
        bool has_host = count > 0 && warden->keeping.places.list[0].site == SITE_HOST;
        waits[count + 1] = (struct pollfd){.fd = has_host ? routes_fd : -1, .events = POLLIN};
        poll(waits, count + 2, warden->reported == RULES_LOST ? RETRY_MS : -1);
        struct warden_request request;
        if (waits[count].revents && !receive(warden, &request))
            _exit(EXIT_SUCCESS);
        for (size_t i = 0; i < count; i++)
            if (waits[i].revents)
                keeping_review(&warden->keeping, i);
        if (waits[count + 1].revents && capture_watch_read(routes_fd, true))
            routes_keep_first(SITE_HOST, &(struct error){0}); /* a VPN may have come up */
        if (waits[count].revents)
            obey(warden, &request);
        repair(warden);
    }
}

bool warden_start(const char *config_path, struct error *error)
{
    int link_fd = -1;
    pid_t child = child_fork("hboned-rules", 0, &link_fd, error);
    if (child < 0)
        return false;
    if (child > 0) {
        warden_link_open(link_fd);
        return true;
    }
    /* Signals that are sent to the daemon's name, group or unit must not end it early. */
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, NULL);
    signal(SIGCHLD, SIG_DFL); /* if ignored, a child's status would be lost */
    prctl(PR_SET_DUMPABLE, 0L);
    keep(&(struct warden){.config_path = config_path, .link_fd = link_fd});
}
