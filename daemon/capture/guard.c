#include "capture/guard.h"

#include "capture/last_good.h"
#include "capture/survey.h"
#include "capture/watch.h"

#include <poll.h>
#include <unistd.h>

static bool restore_if_flushed(const char *config_path, struct error *error)
{
    struct capture_survey survey;
    if (!capture_survey_take(true, &survey, error))
        return false;
    if (capture_survey_shows_rules(&survey, SITE_HOST) || !survey.keeps_replies)
        return true; /* in place, or taken away by `capture remove` */
    struct rule_set saved = {0};
    bool good = last_good_load(config_path, &saved, error) &&
                (!saved.host || capture_install(SITE_HOST, saved.host, error));
    if (good && saved.host)
        fputs("hboned: the capture rules were lost, and are back\n", stderr);
    rule_set_free(&saved);
    return good;
}

bool guard_run(const char *config_path, struct error *error)
{
    struct pollfd watch = {.fd = capture_watch_open(error), .events = POLLIN};
    if (watch.fd < 0)
        return false;
    while (restore_if_flushed(config_path, error)) {
        while (!capture_watch_read(watch.fd, false))
            poll(&watch, 1, -1);
    }
    close(watch.fd);
    return false;
}
