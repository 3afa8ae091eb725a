/* The folder is polled: a file may come under any name, and change behind a symlink. */
#include "source/file/bundle_folder.h"

#include "base/file.h"
#include "identity/cert_store.h"
#include "io/worker.h"
#include "log/log.h"
#include "mesh/identity.h"
#include "settings/settings.h"

#include <dirent.h>
#include <sys/stat.h>

enum {
    POLL_MS = 500,
    BUNDLE_MOST_BYTES = MIB,
};

struct listing {
    struct dirent **entries;
    int count;
};

/* Of the names, sizes and times of the files. */
struct fingerprint {
    uint8_t bytes[SHA256_DIGEST_LENGTH];
};

static struct fingerprint last_seen;
static struct fingerprint last_loaded;

/* Kubernetes and editors keep their own things under such names. */
static int is_visible(const struct dirent *entry)
{
    return entry->d_name[0] != '.' && entry->d_name[strlen(entry->d_name) - 1] != '~';
}

static void listing_free(struct listing *listing)
{
    for (int i = 0; i < listing->count; i++)
        free(listing->entries[i]);
    free(listing->entries);
}

static bool list(struct listing *out, struct error *error)
{
    *out = (struct listing){0};
    out->count = scandir(settings.trust_bundles, &out->entries, is_visible, alphasort);
    if (out->count < 0)
        return error_set(error, "%s: %s", settings.trust_bundles, strerror(errno));
    return out->count <= BUNDLES_MOST || error_set(error, "%s: more than the limit of %d files",
                                                   settings.trust_bundles, BUNDLES_MOST);
}

static struct fingerprint take_fingerprint(void)
{
    struct listing listing;
    SHA256_CTX hash;
    SHA256_Init(&hash);
    bool is_listed = list(&listing, &(struct error){0});
    SHA256_Update(&hash, &is_listed, sizeof is_listed);
    for (int i = 0; is_listed && i < listing.count; i++) {
        char path[PATH_MAX];
        struct stat status = {0};
        snprintf(path, sizeof path, "%s/%s", settings.trust_bundles, listing.entries[i]->d_name);
        stat(path, &status);
        int64_t facts[] = {(int64_t)status.st_ino, status.st_size, status.st_ctim.tv_sec,
                           status.st_ctim.tv_nsec};
        SHA256_Update(&hash, path, strlen(path) + 1);
        SHA256_Update(&hash, facts, sizeof facts);
    }
    listing_free(&listing);
    struct fingerprint fingerprint;
    SHA256_Final(fingerprint.bytes, &hash);
    return fingerprint;
}

/* Any other ending is refused, so that a backup copy cannot pass for one more trust domain. */
static bool domain_of_file(const char *name, struct trust_domain *out)
{
    const char *ending = strrchr(name, '.');
    if (!ending || (strcmp(ending, ".pem") != 0 && strcmp(ending, ".crt") != 0 &&
                    strcmp(ending, ".json") != 0))
        return false;
    char stem[NAME_MAX + 1];
    snprintf(stem, sizeof stem, "%.*s", (int)(ending - name), name);
    return trust_domain_parse(stem, out);
}

/* A file that cannot be used leaves its domain the roots that it had. */
static bool add_file(const char *name, struct bundles *out, struct error *error)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", settings.trust_bundles, name);
    struct trust_domain domain;
    if (!domain_of_file(name, &domain))
        return error_set(error, "%s: name a bundle TRUST_DOMAIN.pem, .crt or .json", path);
    if (bundles_find(out, domain.text))
        return error_set(error, "%s: another file has the bundle of %s too", path, domain.text);
    struct buffer text = {0};
    struct trust *roots = NULL;
    bool good = file_read(path, BUNDLE_MOST_BYTES, &text, error) &&
                bundle_parse(&(struct pem_text){path, text.data, text.length}, &roots, error);
    buffer_free(&text);
    if (!good)
        roots = bundles_ref_shared(domain.text);
    if (roots && !bundles_put(out, domain.text, roots))
        good = error_set(error, "out of memory");
    trust_release(roots);
    return good;
}

static bool add_files(const struct listing *listing, struct bundles *out, struct error *error)
{
    bool good = true;
    struct error later;
    for (int i = 0; i < listing->count; i++)
        good &= add_file(listing->entries[i]->d_name, out, good ? error : &later);
    return good;
}

static bool load(bool puts_to_use, struct error *error)
{
    struct listing listing;
    struct bundles bundles = {0};
    bool is_listed = list(&listing, error);
    bool good = is_listed && add_files(&listing, &bundles, error);
    if (is_listed && puts_to_use) {
        size_t count = bundles.count;
        cert_store_swap_bundles(&bundles);
        LOG_FIELDS(LOG_INFO, LOG_TLS, "trust bundles loaded",
                   LOG_TEXT("path", settings.trust_bundles), LOG_NUMBER("domains", count));
    }
    bundles_free(&bundles);
    listing_free(&listing);
    return good || error_prefix(error, "trustBundles");
}

/* A change counts once it has stood for a whole turn: a file that is half written must not cut
 * tunnels. */
static void on_poll(UNUSED struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    struct fingerprint now = take_fingerprint();
    struct error error;
    if (memcmp(&now, &last_seen, sizeof now) == 0 && memcmp(&now, &last_loaded, sizeof now) != 0) {
        last_loaded = now;
        if (!load(true, &error))
            LOG_FIELDS(LOG_WARN, LOG_TLS, "a trust bundle is unusable; its old roots stay in force",
                       LOG_TEXT("error", error.text));
    }
    last_seen = now;
    worker_start_timer(timer, POLL_MS);
}

bool bundle_folder_check(struct error *error)
{
    return !settings.trust_bundles[0] || load(false, error);
}

bool bundle_folder_start(struct error *error)
{
    static ev_timer poll;
    if (!settings.trust_bundles[0])
        return true;
    last_seen = last_loaded = take_fingerprint();
    ev_init(&poll, on_poll);
    worker_start_timer(&poll, POLL_MS);
    return load(true, error);
}
