#include "base/name.h"
#include "mesh/authz/policy.h"
#include "mesh/record_parts.h"

void *record_allocate(enum record_kind kind, struct record_label label, size_t size)
{
    const char *key = text_or_empty(label.key);
    const char *version = text_or_empty(label.version);
    size_t key_size = strlen(key) + 1;
    size_t version_size = strlen(version) + 1;
    struct record *record = calloc(1, size + key_size + version_size);
    if (!record)
        return NULL;
    char *text = (char *)record + size;
    memcpy(text, key, key_size);
    memcpy(text + key_size, version, version_size);
    record->key = text;
    record->kind = (uint8_t)kind;
    record->origin = (uint8_t)label.origin;
    atomic_init(&record->references, 1);
    return record;
}

struct record *record_finish(struct record *record, const struct record_packer *packer,
                             struct error *error)
{
    if (record && !packer->failed)
        return record;
    record_unref(record);
    error_set(error, "out of memory");
    return NULL;
}

const char *record_version(const struct record *record)
{
    return record->key + strlen(record->key) + 1;
}

struct record *record_ref(const struct record *record)
{
    struct record *counted = (struct record *)record;
    if (counted)
        atomic_fetch_add_explicit(&counted->references, 1, memory_order_relaxed);
    return counted;
}

void record_unref(const struct record *record)
{
    struct record *counted = (struct record *)record;
    if (!counted || atomic_fetch_sub(&counted->references, 1) != 1)
        return;
    if (record->kind == RECORD_WORKLOAD)
        workload_release((const struct workload *)record);
    else if (record->kind == RECORD_SERVICE)
        service_release((const struct service *)record);
    else
        policy_release((const struct policy *)record);
    free(counted);
}

void *pack_array(struct record_packer *packer, const void *items, size_t count, size_t size)
{
    void *copy = packer->next;
    if (items)
        memcpy(copy, items, count * size);
    packer->next += count * size;
    return copy;
}

const char *pack_name(struct record_packer *packer, const char *text)
{
    const char *name = name_intern(text_or_empty(text));
    packer->failed |= !name;
    return name;
}

const struct gateway *pack_gateways(struct record_packer *packer, const struct gateway *gateways,
                                    size_t count)
{
    if (!gateways)
        return NULL;
    struct gateway *copies = pack_array(packer, gateways, count, sizeof *copies);
    for (size_t i = 0; i < count; i++) {
        copies[i].scope = pack_name(packer, gateways[i].scope);
        copies[i].hostname = pack_name(packer, gateways[i].hostname);
    }
    return copies;
}

void gateways_release(const struct gateway *gateways, size_t count)
{
    for (size_t i = 0; gateways && i < count; i++) {
        name_unref(gateways[i].scope);
        name_unref(gateways[i].hostname);
    }
}

const struct port_mapping *port_map_find(const struct port_map *map, uint16_t service_port)
{
    /* From the end, since the last of two equal keys wins. */
    for (size_t i = map->count; i-- > 0;)
        if (map->mappings[i].service_port == service_port)
            return &map->mappings[i];
    return NULL;
}
