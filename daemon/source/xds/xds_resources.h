/* Turns xDS resources into records of the mesh. Only the control thread calls these, with the mesh
 * unlocked. For each response: apply each resource, remove each name, then commit. */
#pragma once

#include "base/error.h"

#define XDS_ADDRESS_URL "type.googleapis.com/istio.workload.Address"

enum xds_type {
    XDS_ADDRESS,
    XDS_AUTHORIZATION,
    XDS_TYPE_COUNT
};

/* `payload` is the value of the resource's Any. A bad resource gives the cause, without its name,
 * and what was held under that name stays; if nothing was, see source/xds/xds_stand_in.h. An
 * address takes effect at once, locking the mesh for microseconds; policies take effect together,
 * at the commit. */
bool xds_resources_apply(enum xds_type type, const char *name, const char *version,
                         const uint8_t *payload, size_t length, struct error *error);
/* An unknown name is harmless. */
void xds_resources_remove(enum xds_type type, const char *name);
/* For a resource that there was no memory to unpack. */
void xds_resources_note_loss(void);
/* Ends a response and runs the mesh's observer. False if memory ran out since the last commit. The
 * policies then stay as they were, and the stream must end: istiod does not send a refused resource
 * again. */
bool xds_resources_commit(struct error *error);

/* Visits every resource held from xDS, until `visit` returns false. It must not change the mesh. */
void xds_resources_each(enum xds_type type,
                        bool (*visit)(void *context, const char *name, const char *version),
                        void *context);

/* For a reconnect at which the server cannot know what we hold: mark before the first response, and
 * sweep after it and before its commit. The sweep removes what was not sent again; a resource sent
 * again but refused stays. */
void xds_resources_mark(enum xds_type type);
/* Marks only those that came with no version. False if there is none. */
bool xds_resources_mark_unversioned(enum xds_type type);
void xds_resources_sweep(enum xds_type type);
