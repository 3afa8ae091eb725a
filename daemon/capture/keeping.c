#include "capture/keeping.h"

#include "base/file.h"
#include "capture/survey.h"
#include "capture/watch.h"

#include <unistd.h>

enum origin {
    MADE_FROM_FILE,
    MADE_WITH_OPTIONS, /* our table in a pod, as `capture install` made it with options */
    MADE_BY_OTHERS,    /* another program's rules in a pod */
};

struct kept_place {
    enum rules_state state;
    enum origin origin;
    int watch_fd;
    bool was_bare;
    struct buffer listing; /* the table when it was last known to be right; may be empty */
    struct error cause;
};

/* Another program's rules may be for one family only. */
static bool take_survey(struct capture_survey *out, struct error *error)
{
    struct capture_survey v6 = {0};
    bool good = capture_survey_take(true, out, error) &&
                (out->redirects_outbound || out->has_table ||
                 access("/proc/sys/net/ipv6", F_OK) != 0 || capture_survey_take(false, &v6, error));
    out->redirects_outbound |= v6.redirects_outbound;
    return good;
}

static bool take_listing(struct kept_place *kept, struct error *error)
{
    struct buffer listing = {0};
    bool good = capture_list(&listing, error);
    buffer_free(good ? &kept->listing : &listing);
    if (good)
        kept->listing = listing;
    return good;
}

static bool install(const struct capture_place *place, struct kept_place *kept, struct error *error)
{
    if (kept->origin == MADE_WITH_OPTIONS)
        return capture_install(place->site, (const char *)kept->listing.data, error);
    kept->origin = MADE_FROM_FILE;
    struct capture_survey survey;
    if (!capture_install(place->site, place->script, error) || !take_listing(kept, error) ||
        !take_survey(&survey, error))
        return false;
    /* Someone may have been quicker than the listing. The watch will tell of that change. */
    if (!capture_stamp_fits(survey.stamp, place->script))
        buffer_free(&kept->listing);
    return true;
}

static bool is_left_as_it_is(const struct capture_place *place, const struct capture_survey *survey)
{
    return place->site == SITE_POD && survey->redirects_outbound && !survey->stamp[0];
}

static bool adopt(const struct capture_survey *survey, uint32_t mark, struct kept_place *kept,
                  struct error *error)
{
    kept->origin = MADE_BY_OTHERS;
    if (!survey->has_table)
        return true;
    if (!take_listing(kept, error))
        return false;
    kept->origin = MADE_WITH_OPTIONS;
    char as_listed[sizeof "== 0x00000000 accept"];
    snprintf(as_listed, sizeof as_listed, "== 0x%08x accept", mark);
    return strstr((const char *)kept->listing.data, as_listed) ||
           error_set(error, "its rules are for another packetMark. Run hboned capture install "
                            "again, with the options that it had");
}

static bool begin_place(const struct keeping *keeping, size_t index, struct error *error)
{
    const struct capture_place *place = &keeping->places.list[index];
    struct kept_place *kept = &keeping->kept[index];
    struct capture_survey survey;
    if ((kept->watch_fd = capture_watch_open(error)) < 0 || !take_survey(&survey, error))
        return false;
    kept->was_bare = !survey.redirects_outbound && !survey.has_table && !survey.keeps_replies;
    if (is_left_as_it_is(place, &survey))
        return adopt(&survey, keeping->rules.mark, kept, error);
    /* Thousands of pods must not cost a reload thousands of programs. */
    bool looks_right = place->site == SITE_POD && capture_stamp_fits(survey.stamp, place->script) &&
                       survey.redirects_outbound && survey.redirects_inbound &&
                       survey.keeps_replies;
    return looks_right || install(place, kept, error);
}

bool keeping_begin(struct keeping *keeping, struct error *error)
{
    struct places *places = &keeping->places;
    if (!places_open(&keeping->rules, places, error))
        return false;
    if (!(keeping->kept = calloc(places->count + 1, sizeof *keeping->kept)))
        return error_set(error, "out of memory");
    for (size_t i = 0; i < places->count; i++)
        keeping->kept[i].watch_fd = -1;
    bool good = true;
    for (size_t i = 0; good && i < places->count; i++)
        good = place_enter(places, &places->list[i], error) &&
               (begin_place(keeping, i, error) || error_prefix(error, "%s", places->list[i].title));
    places_leave(places);
    return good;
}

void keeping_undo(struct keeping *keeping)
{
    struct error ignored; /* rules that stay fail closed */
    for (size_t i = 0; keeping->kept && i < keeping->places.count; i++) {
        const struct capture_place *place = &keeping->places.list[i];
        if (keeping->kept[i].was_bare && place_enter(&keeping->places, place, &ignored))
            capture_remove(place->site, &ignored);
    }
    places_leave(&keeping->places);
}

void keeping_free(struct keeping *keeping)
{
    for (size_t i = 0; keeping->kept && i < keeping->places.count; i++) {
        file_close(keeping->kept[i].watch_fd);
        buffer_free(&keeping->kept[i].listing);
    }
    free(keeping->kept);
    places_close(&keeping->places);
    rule_set_free(&keeping->rules);
    *keeping = (struct keeping){0};
}

int keeping_watch_fd(const struct keeping *keeping, size_t index)
{
    return keeping->kept[index].watch_fd;
}

static bool is_as_listed(const struct kept_place *kept)
{
    struct buffer now = {0};
    bool same = kept->listing.data && capture_list(&now, &(struct error){0}) &&
                strcmp((const char *)now.data, (const char *)kept->listing.data) == 0;
    buffer_free(&now);
    return same;
}

/* Sets the cause for any state but RULES_KEPT. */
static enum rules_state examine(const struct keeping *keeping, const struct capture_place *place,
                                struct kept_place *kept)
{
    struct capture_survey survey;
    if (!place_enter(&keeping->places, place, &kept->cause) || !take_survey(&survey, &kept->cause))
        return RULES_LOST;
    if (!capture_survey_shows_rules(&survey, place->site)) {
        error_set(&kept->cause, survey.keeps_replies
                                    ? "the rules were flushed"
                                    : "the rules were removed; a reload installs them again");
        return survey.keeps_replies ? RULES_LOST : RULES_REMOVED;
    }
    if (is_left_as_it_is(place, &survey))
        return adopt(&survey, keeping->rules.mark, kept, &kept->cause) ? RULES_KEPT : RULES_REMOVED;
    kept->origin = MADE_FROM_FILE;
    error_set(&kept->cause, "the rules were changed");
    return is_as_listed(kept) ? RULES_KEPT : RULES_CHANGED;
}

void keeping_review(struct keeping *keeping, size_t index)
{
    struct kept_place *kept = &keeping->kept[index];
    if (capture_watch_read(kept->watch_fd, kept->origin == MADE_BY_OTHERS))
        kept->state = examine(keeping, &keeping->places.list[index], kept);
    places_leave(&keeping->places);
}

void keeping_renew(struct keeping *keeping, enum rules_state state)
{
    for (size_t i = 0; i < keeping->places.count; i++) {
        const struct capture_place *place = &keeping->places.list[i];
        struct kept_place *kept = &keeping->kept[i];
        if (kept->state != state)
            continue;
        bool good = place_enter(&keeping->places, place, &kept->cause) &&
                    install(place, kept, &kept->cause);
        kept->state = good ? RULES_KEPT : RULES_LOST;
    }
    places_leave(&keeping->places);
}

enum rules_state keeping_state(const struct keeping *keeping, struct error *cause)
{
    enum rules_state worst = RULES_KEPT;
    for (size_t i = 0; i < keeping->places.count; i++) {
        if (keeping->kept[i].state <= worst)
            continue;
        worst = keeping->kept[i].state;
        error_set(cause, "%s: %s", keeping->places.list[i].title, keeping->kept[i].cause.text);
    }
    return worst;
}
