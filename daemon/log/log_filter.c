/* Filters such as "info,access=off". As in ztunnel, a directive names targets by a prefix of their
 * module path, the longest one decides, and a target that none names is off. */
#include "log/log_line.h"

#include <ctype.h>
#include <pthread.h>

enum {
    MOST_DIRECTIVES = 32,
    TARGET_SIZE = 63,
};

struct filter {
    struct directive {
        char target[TARGET_SIZE]; /* "" for all */
        uint8_t level;
    } directives[MOST_DIRECTIVES]; /* oldest first, one for each target */
    size_t count;
};

/* Each target's own name, and the modules of ztunnel that log the same things. */
static const struct {
    const char *name;
    const char *modules[3];
} targets[LOG_TARGET_COUNT] = {
    [LOG_ACCESS] = {"access", {"access"}},
    [LOG_ADMIN] = {"admin", {"ztunnel::admin", "ztunnel::readiness", "ztunnel::hyper_util"}},
    [LOG_APP] = {"app", {"ztunnel::app", "ztunnel::signal", "ztunnel::drain"}},
    [LOG_AUTHZ] = {"authz", {"ztunnel::rbac", "ztunnel::state::policy"}},
    [LOG_CONFIG] = {"config", {"ztunnel::config"}},
    [LOG_DNS] = {"dns", {"ztunnel::dns::server", "ztunnel::dns::forwarder"}},
    [LOG_FRAME] = {"frame", {"h2::codec"}},
    [LOG_HANDOVER] = {"handover", {"ztunnel::handover"}},
    [LOG_IDENTITY] = {"identity",
                      {"ztunnel::identity::manager", "ztunnel::identity::caclient",
                       "ztunnel::cert_fetcher"}},
    [LOG_INPOD] = {"inpod", {"ztunnel::inpod::statemanager", "ztunnel::inpod::workloadmanager"}},
    [LOG_PROXY] = {"proxy",
                   {"ztunnel::proxy::outbound", "ztunnel::proxy::inbound_passthrough",
                    "ztunnel::proxy::socks5"}},
    [LOG_TLS] = {"tls", {"ztunnel::tls::workload", "ztunnel::tls::crl"}},
    [LOG_TUNNEL] = {"tunnel", {"ztunnel::proxy::pool", "ztunnel::proxy::h2"}},
    [LOG_XDS] = {"xds", {"ztunnel::xds::client"}},
};

const char *const log_level_names[LOG_TRACE + 1] = {"off",  "error", "warn",
                                                    "info", "debug", "trace"};

_Atomic uint8_t log_levels[LOG_TARGET_COUNT] = {[0 ... LOG_TARGET_COUNT - 1] = LOG_INFO};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct filter starting = {{{"", LOG_INFO}}, 1};
static struct filter present = {{{"", LOG_INFO}}, 1};

const char *log_target_name(enum log_target target)
{
    return targets[target].name;
}

/* How closely `prefix` names `target`; -1 if it does not. */
static int closeness(const char *prefix, enum log_target target)
{
    size_t length = strlen(prefix);
    if (strcmp(prefix, targets[target].name) == 0)
        return (int)(strlen("ztunnel::") + length);
    for (size_t i = 0; i < ARRAY_LENGTH(targets[target].modules); i++) {
        const char *module = targets[target].modules[i];
        if (module && strncmp(module, prefix, length) == 0)
            return (int)length;
    }
    return -1;
}

static bool names_a_target(const char *prefix)
{
    for (enum log_target target = 0; target < LOG_TARGET_COUNT; target++)
        if (closeness(prefix, target) > 0)
            return true;
    return false;
}

/* By name, or by number from 0 for off. */
static bool parse_level(const char *text, size_t length, uint8_t *out)
{
    for (int level = LOG_OFF; level <= LOG_TRACE; level++) {
        const char *name = log_level_names[level];
        if ((length == strlen(name) && strncasecmp(text, name, length) == 0) ||
            (length == 1 && text[0] == '0' + level)) {
            *out = (uint8_t)level;
            return true;
        }
    }
    return false;
}

/* "LEVEL", "TARGET=LEVEL" or "TARGET". With a level, any target is taken: those that only ztunnel
 * has, such as a span's "[outbound]", do nothing. */
static bool parse_directive(const char *text, size_t length, struct directive *out)
{
    *out = (struct directive){.level = LOG_TRACE};
    if (parse_level(text, length, &out->level))
        return true;
    size_t target_length = strcspn(text, "=, ");
    /* The filter is shown to others. No target that is cut or changed here is one of ours. */
    for (size_t i = 0; i < MIN(target_length, TARGET_SIZE - 1); i++)
        out->target[i] = isgraph((unsigned char)text[i]) ? text[i] : '?';
    if (target_length == length)
        return names_a_target(out->target);
    const char *level = text + target_length + 1;
    out->level = LOG_ERROR; /* what ztunnel makes of "TARGET=" */
    return !*level || *level == ',' || parse_level(level, length - target_length - 1, &out->level);
}

static bool merge(struct filter *filter, const char *text, struct error *error)
{
    for (size_t length; text += strspn(text, ", "), (length = strcspn(text, ", ")) > 0;
         text += length) {
        struct directive added;
        if (!parse_directive(text, length, &added))
            return error_set(error,
                             "\"%.*s\" is not LEVEL or TARGET=LEVEL; the levels are off, error, "
                             "warn, info, debug and trace",
                             (int)MIN(length, TARGET_SIZE), text);
        size_t kept = 0;
        for (size_t i = 0; i < filter->count; i++)
            if (strcmp(filter->directives[i].target, added.target) != 0)
                filter->directives[kept++] = filter->directives[i];
        if (kept == MOST_DIRECTIVES)
            return error_set(error, "a filter names at most %d targets", MOST_DIRECTIVES);
        filter->directives[kept] = added;
        filter->count = kept + 1;
    }
    return true;
}

static void apply(const struct filter *filter)
{
    present = *filter;
    for (enum log_target target = 0; target < LOG_TARGET_COUNT; target++) {
        uint8_t level = LOG_OFF;
        int closest = 0;
        for (size_t i = 0; i < filter->count; i++) {
            int close = closeness(filter->directives[i].target, target);
            if (close >= closest) {
                closest = close;
                level = filter->directives[i].level;
            }
        }
        atomic_store_explicit(&log_levels[target], level, memory_order_relaxed);
    }
}

bool log_check_filter(const char *filter, struct error *error)
{
    return merge(&(struct filter){0}, filter, error);
}

bool log_replace_filter(const char *filter, struct error *error)
{
    struct filter next = {0};
    if (!merge(&next, filter, error) || (next.count == 0 && !merge(&next, "info", error)))
        return false;
    pthread_mutex_lock(&lock);
    starting = next;
    apply(&next);
    pthread_mutex_unlock(&lock);
    return true;
}

bool log_set_filter(const char *filter, bool reset, struct error *error)
{
    pthread_mutex_lock(&lock);
    struct filter next = reset ? starting : present;
    bool merged = merge(&next, filter, error);
    if (merged)
        apply(&next);
    pthread_mutex_unlock(&lock);
    return merged;
}

void log_get_filter(char *out, size_t size)
{
    pthread_mutex_lock(&lock);
    size_t length = 0;
    for (size_t i = 0; i < present.count && length < size; i++) {
        const struct directive *directive = &present.directives[i];
        length += (size_t)snprintf(out + length, size - length, "%s%s%s%s", i > 0 ? "," : "",
                                   directive->target, directive->target[0] ? "=" : "",
                                   log_level_names[directive->level]);
    }
    pthread_mutex_unlock(&lock);
}
