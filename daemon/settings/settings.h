/* The daemon's settings. The fields are listed in settings/settings_table.inc, which also feeds the
 * environment, the file, --help, the JSON Schema and the reference page. */
#pragma once

#include "base/error.h"

#include <jansson.h>

enum tristate {
    TRISTATE_AUTO,
    TRISTATE_ON,
    TRISTATE_OFF
};

/* Who gives certificates to the workloads that have no files of them. */
enum issuer_kind {
    ISSUER_NONE,
    ISSUER_ISTIOD,
    ISSUER_WORKLOAD_API, /* this and those after it are SPIFFE's */
    ISSUER_BROKER_API,
    ISSUER_DELEGATED_API,
};

/* The field's type for each kind of setting. Text is never NULL: unset is "". */
#define SETTING_TYPE_TEXT const char *
#define SETTING_TYPE_PATH const char *     /* from the file, it is relative to the file */
#define SETTING_TYPE_FILTER const char *   /* as log/log.h takes it */
#define SETTING_TYPE_LISTENER const char * /* "IP:PORT", "localhost:PORT", or "" for none */
#define SETTING_TYPE_SERVER                                                                        \
    const char * /* "HOST:PORT" with no scheme, "unix:...", or "" for none */
#define SETTING_TYPE_SWITCH bool
#define SETTING_TYPE_CHOICE bool /* true for the second of two words */
#define SETTING_TYPE_TRISTATE enum tristate
#define SETTING_TYPE_NUMBER uint32_t
#define SETTING_TYPE_WORKERS uint32_t /* at least 1 */
#define SETTING_TYPE_DURATION int64_t

struct settings {
#define SECTION(title)
#define SETTING(kind, field, ...) SETTING_TYPE_##kind field;
#include "settings/settings_table.inc"
#undef SETTING
#undef SECTION

    enum issuer_kind issuer;

    /* The parts of workload_info, in dedicated mode. */
    const char *workload_namespace;
    const char *workload_name;
    const char *workload_service_account;
    const char *istio_version; /* ISTIO_META_ISTIO_VERSION, or "unknown" */

    /* JSON objects; NULL, which jansson reads as empty, until loaded. */
    json_t *node_metadata; /* proxyMetadata, ISTIO_META_x (strings) and ISTIO_METAJSON_x, by x */
    json_t *xds_headers;   /* XDS_HEADER_x: checked strings, by x in lower case */
    json_t *ca_headers;    /* CA_HEADER_x, likewise */
    json_t *warnings; /* strings, by variable, about values that were not taken as they stood */

    json_t *storage; /* owns the text above */
};

extern const struct settings settings_defaults;
/* Holds the defaults from the start. Loaded before any thread begins, and constant from then on,
 * but for those that a reload changes, which are the control thread's. */
extern struct settings settings;

/* Whether peers may be of trust domains that have roots of their own. */
static inline bool settings_federate(void)
{
    return settings.trust_bundles[0] || settings.issuer >= ISSUER_WORKLOAD_API;
}

/* The settings for /config_dump, without the token or header values. NULL when out of memory. */
json_t *settings_to_json(void);
