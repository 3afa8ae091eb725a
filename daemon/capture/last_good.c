#include "capture/last_good.h"

#include "base/file.h"
#include "capture/places.h"
#include "capture/survey.h"
#include "json/json_text.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

struct path {
    char text[PATH_MAX];
};

static struct path path_for(const char *config_path)
{
    struct path path;
    const char *folders = getenv("STATE_DIRECTORY");
    if (folders && *folders)
        snprintf(path.text, sizeof path.text, "%.*s/%s.last-good", (int)strcspn(folders, ":"),
                 folders, basename(config_path));
    else
        snprintf(path.text, sizeof path.text, "%s.last-good", config_path);
    return path;
}

/* Returns 0 or an errno value. A crash leaves the old file or the new one. */
static int replace_file(const char *path, const char *text)
{
    char draft[sizeof(struct path) + sizeof ".XXXXXX"];
    snprintf(draft, sizeof draft, "%s.XXXXXX", path);
    int fd = mkostemp(draft, O_CLOEXEC);
    if (fd < 0)
        return errno;
    bool good = dprintf(fd, "%s", text) >= 0 && fsync(fd) == 0 && rename(draft, path) == 0;
    int cause = good ? 0 : errno;
    if (!good)
        unlink(draft);
    close(fd);
    return cause;
}

static char *encode(const struct rule_set *rules)
{
    json_t *paths = json_array();
    for (size_t i = 0; i < rules->pod_count; i++)
        json_append(&paths, json_string(rules->pod_paths[i]));
    json_t *saved =
        json_pack("{ss? ss? so}", "host", rules->host, "pod", rules->pod, "pods", paths);
    char *text = json_dumps(saved, JSON_INDENT(1));
    json_decref(saved);
    return text;
}

bool last_good_save(const char *config_path, const struct rule_set *rules, struct error *error)
{
    struct path path = path_for(config_path);
    struct buffer before = {0};
    char *text = encode(rules);
    bool is_saved = file_read(path.text, CONFIG_MOST_BYTES, &before, error)
                        ? text && strcmp(text, (const char *)before.data) == 0
                        : errno == ENOENT && !rules->host && rules->pod_count == 0;
    int cause = is_saved ? 0 : text ? replace_file(path.text, text) : ENOMEM;
    buffer_free(&before);
    free(text);
    return cause == 0 ||
           error_set(error,
                     "cannot save the rules for a boot with a broken file: %s: %s. Set "
                     "STATE_DIRECTORY to a folder that can be written",
                     path.text, strerror(cause));
}

static bool decode(const struct buffer *text, struct rule_set *out, struct error *error)
{
    json_error_t fault;
    json_t *saved = json_loadb((const char *)text->data, text->length, 0, &fault);
    if (!saved)
        return error_set(error, "%s", fault.text);
    struct json_reader reader;
    struct json_node root = json_reader_begin(&reader, saved, error);
    const char *host = json_read_text(json_read_member(&root, "host"), NULL);
    out->host = host ? strdup(host) : NULL;
    out->pod = strdup(json_read_text(json_read_member(&root, "pod"), ""));
    if (!out->pod || (host && !out->host))
        json_read_fail(root, "out of memory");
    struct json_node paths = json_read_member(&root, "pods");
    struct error cause;
    JSON_READ_ELEMENTS (path, &paths) {
        if (!rule_set_add_pod(out, json_read_text(path, ""), &cause))
            json_read_fail(path, "%s", cause.text);
    }
    json_decref(saved);
    return json_reader_end(&reader);
}

bool last_good_load(const char *config_path, struct rule_set *out, struct error *error)
{
    struct path path = path_for(config_path);
    struct stat status;
    if (lstat(path.text, &status) != 0)
        return errno == ENOENT || error_set(error, "%s: %s", path.text, strerror(errno));
    /* It is input for nft, and the file's folder may be one that others can write to. */
    if (status.st_uid != 0 && status.st_uid != geteuid())
        return error_set(error, "%s: it belongs to another user", path.text);
    struct buffer text = {0};
    bool good = file_read(path.text, CONFIG_MOST_BYTES, &text, error) &&
                (decode(&text, out, error) || error_prefix(error, "%s", path.text));
    buffer_free(&text);
    return good;
}

/* One place that fails does not keep the rest from their rules. */
static bool install_where_missing(const struct rule_set *rules, size_t *installed,
                                  struct error *error)
{
    struct places places = {0};
    bool good = places_open(rules, &places, error);
    for (size_t i = 0; i < places.count; i++) {
        const struct capture_place *place = &places.list[i];
        struct capture_survey survey;
        if (!place_enter(&places, place, error) || !capture_survey_take(true, &survey, error))
            good = false;
        else if (capture_survey_shows_rules(&survey, place->site))
            continue;
        else if (capture_install(place->site, place->script, error))
            ++*installed;
        else
            good = error_prefix(error, "%s", place->title);
    }
    places_close(&places);
    return good;
}

static void add_note(struct error *error, const char *note, const char *detail)
{
    struct error before = *error;
    error_set(error, "%s. %s%s", before.text, note, detail);
}

void last_good_fall_back(const char *config_path, const struct rule_set *otherwise,
                         struct error *error)
{
    struct rule_set saved = {0};
    struct error cause;
    size_t installed = 0;
    bool loaded = last_good_load(config_path, &saved, &cause);
    if (!loaded)
        add_note(error, "The last good rules are unusable: ", cause.text);
    const struct rule_set *rules = loaded && saved.pod ? &saved : otherwise;
    bool good = !rules || install_where_missing(rules, &installed, &cause);
    if (installed > 0)
        add_note(error,
                 rules == &saved ? "The last good rules are back"
                                 : "Only meshRanges and inboundPorts are captured",
                 "");
    if (!good && !strstr(error->text, cause.text))
        add_note(error, "Some rules could not be put back: ", cause.text);
    rule_set_free(&saved);
}
