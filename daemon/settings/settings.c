#include "settings/settings.h"

#define SECTION(title)
#define SETTING(kind, field, initial, ...) .field = (initial),
#define UNLISTED_DEFAULTS                                                                          \
    .workload_namespace = "", .workload_name = "", .workload_service_account = "",                 \
    .istio_version = "unknown"

const struct settings settings_defaults = {
#include "settings/settings_table.inc"
    UNLISTED_DEFAULTS};

struct settings settings = {
#include "settings/settings_table.inc"
    UNLISTED_DEFAULTS};
