#include "source/xds/xds_resources.h"

#include "mesh/mesh_change.h"
#include "source/xds/xds_decode.h"
#include "source/xds/xds_stand_in.h"

/* Policies wait here for the commit: half of a response could deny what the whole allows. */
static struct mesh_change pending_policies;
static bool out_of_memory;

static enum xds_type type_of(enum record_kind kind)
{
    return kind == RECORD_POLICY ? XDS_AUTHORIZATION : XDS_ADDRESS;
}

#define EACH_KIND_OF(kind, type)                                                                   \
    for (enum record_kind kind = 0; (kind) < RECORD_KIND_COUNT; (kind)++)                          \
        if (type_of(kind) == (type))

static bool add_record(enum xds_type type, struct record *record, struct error *error)
{
    struct mesh_change now = {0};
    if (!mesh_change_add(type == XDS_ADDRESS ? &now : &pending_policies, record))
        return error_set(error, "out of memory");
    return type != XDS_ADDRESS || mesh_commit(&now, error);
}

static bool is_held(enum xds_type type, const char *name)
{
    const struct mesh *mesh = mesh_lock();
    bool held = false;
    EACH_KIND_OF (kind, type)
        held |= mesh_find_record(mesh, kind, ORIGIN_XDS, name) != NULL;
    mesh_unlock();
    return held;
}

static bool apply(enum xds_type type, const char *name, const char *version, const uint8_t *payload,
                  size_t length, struct error *error)
{
    EACH_KIND_OF (kind, type)
        mesh_unmark(kind, ORIGIN_XDS, name);
    if (!xds_is_text((ProtobufCBinaryData){strlen(name), (uint8_t *)name}))
        return error_set(error, "its name is not UTF-8");
    struct record_label label = {ORIGIN_XDS, name, version};
    ProtobufCBinaryData bytes = {length, (uint8_t *)payload};
    struct record *record = type == XDS_ADDRESS ? xds_decode_address(label, bytes, error)
                                                : xds_decode_policy(label, bytes, error);
    if (record)
        return add_record(type, record, error);
    if (errno == ENOMEM || is_held(type, name) || !(record = xds_stand_in(type, name, bytes)) ||
        !add_record(type, record, error))
        return false;
    return error_prefix(error, type == XDS_ADDRESS ? "connections to it are refused"
                                                   : "everything in its scope is denied");
}

bool xds_resources_apply(enum xds_type type, const char *name, const char *version,
                         const uint8_t *payload, size_t length, struct error *error)
{
    /* Libraries report bad input and a failed allocation alike, so only errno tells them apart. */
    errno = 0;
    bool applied = apply(type, name, version, payload, length, error);
    out_of_memory |= errno == ENOMEM;
    return applied;
}

void xds_resources_note_loss(void)
{
    out_of_memory = true;
}

static void remove_record(const struct record *record)
{
    struct mesh_change now = {0};
    struct error ignored;
    if (record->kind == RECORD_POLICY)
        out_of_memory |= !mesh_change_remove(&pending_policies, record);
    else
        out_of_memory |= !mesh_change_remove(&now, record) || !mesh_commit(&now, &ignored);
}

void xds_resources_remove(enum xds_type type, const char *name)
{
    EACH_KIND_OF (kind, type) {
        /* Only this thread changes the mesh, so the record outlasts the lock. */
        const struct record *record = mesh_find_record(mesh_lock(), kind, ORIGIN_XDS, name);
        mesh_unlock();
        if (record)
            remove_record(record);
    }
    for (size_t i = 0; type == XDS_AUTHORIZATION && i < pending_policies.added.count; i++)
        if (strcmp(pending_policies.added.records[i]->key, name) == 0)
            remove_record(pending_policies.added.records[i]);
}

bool xds_resources_commit(struct error *error)
{
    bool complete = !out_of_memory && mesh_commit(&pending_policies, error);
    mesh_change_discard(&pending_policies);
    out_of_memory = false;
    mesh_announce();
    return complete || error_set(error, "out of memory");
}

void xds_resources_each(enum xds_type type,
                        bool (*visit)(void *context, const char *name, const char *version),
                        void *context)
{
    const struct mesh *mesh = mesh_lock();
    bool wanted = true;
    EACH_KIND_OF (kind, type) {
        const struct record *record;
        for (size_t at = 0; wanted && (record = mesh_next_record(mesh, kind, &at));)
            if (record->origin == ORIGIN_XDS)
                wanted = visit(context, record->key, record_version(record));
    }
    mesh_unlock();
}

void xds_resources_mark(enum xds_type type)
{
    EACH_KIND_OF (kind, type)
        mesh_mark(kind, ORIGIN_XDS);
}

bool xds_resources_mark_unversioned(enum xds_type type)
{
    bool found = false;
    xds_resources_mark(type);
    EACH_KIND_OF (kind, type) {
        /* Only this thread changes the mesh, so the walk needs no lock. */
        const struct mesh *mesh = mesh_lock();
        mesh_unlock();
        const struct record *record;
        for (size_t at = 0; (record = mesh_next_record(mesh, kind, &at));) {
            if (record->origin == ORIGIN_XDS && *record_version(record))
                mesh_unmark(kind, ORIGIN_XDS, record->key);
            else
                found |= record->origin == ORIGIN_XDS;
        }
    }
    return found;
}

void xds_resources_sweep(enum xds_type type)
{
    struct record_list stale = {0};
    EACH_KIND_OF (kind, type)
        out_of_memory |= !mesh_list_marked(kind, ORIGIN_XDS, &stale);
    for (size_t i = 0; i < stale.count; i++)
        remove_record(stale.records[i]);
    record_list_free(&stale);
}
