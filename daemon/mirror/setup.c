/* What a carrier must know before it can start. */
#include "mirror/mirror.h"
#include "process/carrier.h"
#include "settings/settings_table.h"

static void copy_text(struct codec *codec, const char *const *text, UNUSED size_t size)
{
    codec_text(codec, text);
}

static void copy(struct codec *codec, const struct settings *values, const struct setup *setup)
{
#define COPY(field)                                                                                \
    _Generic(values->field, const char *: copy_text, default: codec_bytes)( \
        codec, &values->field, sizeof values->field);
#define SECTION(title)
#define SETTING(kind, field, ...) COPY(field)
#include "settings/settings_table.inc"
    COPY(issuer)
    COPY(workload_namespace)
    COPY(workload_name)
    COPY(workload_service_account)
    COPY(istio_version)
    CODEC_VALUE(codec, setup->has_file);
    CODEC_VALUE(codec, setup->budget_bytes);
    CODEC_VALUE(codec, setup->ports);
}

bool mirror_send_setup(const struct setup *setup, const struct descriptors *descriptors,
                       struct error *error)
{
    struct settings public = settings;
    SETTINGS_FOREACH (row)
        if (row->secret)
            *(const char **)((char *)&public + row->offset) = "";
    struct buffer bytes = {.is_shared = true};
    copy(&(struct codec){.out = &bytes}, &public, setup);
    struct message order = {ORDER_SET_UP, .bytes = {bytes.length, bytes.data},
                            .descriptors = *descriptors};
    struct message answer = {0};
    enum order_outcome outcome = bytes.failed || descriptors->fds.failed
                                     ? ORDER_NO_ROOM
                                     : carrier_try(&order, &answer, true);
    if (outcome == ORDER_REFUSED)
        carrier_refusal(&answer, error);
    else if (outcome == ORDER_NO_ROOM)
        error_set(error, "cannot start the carrier: out of memory or descriptors");
    message_free(&answer);
    buffer_free(&bytes);
    return outcome == ORDER_DONE;
}

void mirror_read_setup(const struct message *order, struct setup *out)
{
    copy(&(struct codec){.in = order->bytes}, &settings, out);
}
