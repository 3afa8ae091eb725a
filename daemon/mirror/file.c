/* What a reload changes beside the stores. */
#include "base/file.h"
#include "base/name.h"
#include "log/log.h"
#include "mirror/mirror.h"
#include "process/carrier.h"
#include "source/file/config_source.h"

struct file_copy {
    const char *log_filter;
    struct config_file file; /* with no path, there is none */
    size_t host_number;      /* among its workloads, from 1 */
};

static void copy_file(struct codec *codec, const struct file_copy *copy)
{
    const struct config_file *file = &copy->file;
    codec_text(codec, &copy->log_filter);
    codec_text(codec, &file->path);
    if (!file->path)
        return;
    CODEC_VALUE(codec, file->digest);
    CODEC_LIST(codec, file->workloads, file->workload_count);
    for (size_t i = 0; i < file->workload_count; i++) {
        codec_text(codec, &file->workloads[i].uid);
        codec_text(codec, &file->workloads[i].name);
        codec_text(codec, &file->workloads[i].identity);
    }
    CODEC_VALUE(codec, copy->host_number);
    CODEC_ARRAY(codec, file->capture.destinations, file->capture.destination_count);
    CODEC_VALUE(codec, file->capture.inbound);
    CODEC_VALUE(codec, file->capture.exempt);
    CODEC_VALUE(codec, file->capture.has_policies);
}

static void write_file(struct codec *codec, UNUSED void *context)
{
    const struct config_file *file = config_source_file();
    struct file_copy copy = {.log_filter = settings.log_filter};
    char *path = file ? file_absolute(file->path) : NULL;
    if (file) {
        copy.file = *file;
        copy.file.path = path ?: file->path;
        copy.host_number = file->host ? (size_t)(file->host - file->workloads) + 1 : 0;
    }
    copy_file(codec, &copy);
    free(path);
}

void mirror_send_file(void)
{
    carrier_order_written(ORDER_FILE, write_file, NULL);
}

/* A carrier's copy has these, and the bytes that its text lies in. */
static void release(struct config_file *file, struct arena *bytes)
{
    for (size_t i = 0; i < file->workload_count; i++)
        name_unref(file->workloads[i].identity);
    arena_free(&file->arena);
    arena_free(bytes);
}

enum order_outcome mirror_take_file(struct message *order, UNUSED struct message *answer)
{
    static struct arena held_bytes;
    struct codec codec = {.in = order->bytes};
    struct file_copy copy = {0};
    copy_file(&codec, &copy);
    struct config_file *file = &copy.file;
    file->arena = codec.arena;
    bool is_whole = !codec_has_failed(&codec);
    for (size_t i = 0; i < file->workload_count; i++) {
        const char **identity = &file->workloads[i].identity;
        is_whole &= !*identity || (*identity = name_intern(*identity));
    }
    if (!is_whole) {
        release(file, &order->arena);
        return ORDER_NO_ROOM;
    }
    file->host = copy.host_number ? &file->workloads[copy.host_number - 1] : NULL;
    log_replace_filter(copy.log_filter, &(struct error){0});
    config_source_swap_copy(file);
    release(file, &held_bytes);
    held_bytes = order->arena;
    order->arena = (struct arena){0};
    return ORDER_DONE;
}
