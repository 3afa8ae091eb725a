/* What the kinds of record share in being made and freed. Each record is a single allocation. */
#pragma once

#include "mesh/draft.h"

/* Fills one allocation with copies. Place arrays in falling order of alignment. */
struct record_packer {
    char *next;
    bool failed; /* a name could not be made, and is NULL */
};

/* A zeroed record of `size` bytes, then its key and version. NULL when out of memory. */
void *record_allocate(enum record_kind kind, struct record_label label, size_t size);
/* The record or, if the packer failed, NULL with the cause. Takes NULL. */
struct record *record_finish(struct record *record, const struct record_packer *packer,
                             struct error *error);

void *pack_array(struct record_packer *packer, const void *items, size_t count, size_t size);
const char *pack_name(struct record_packer *packer, const char *text);
/* NULL if `gateways` is. */
const struct gateway *pack_gateways(struct record_packer *packer, const struct gateway *gateways,
                                    size_t count);
void gateways_release(const struct gateway *gateways, size_t count);

/* Each drops the names that a record holds. */
void workload_release(const struct workload *workload);
void service_release(const struct service *service);

/* A reference to the shared copy of `draft`. NULL when out of memory. Any thread may call these. */
const struct workload_traits *traits_share(const struct workload_traits *draft);
void traits_unref(const struct workload_traits *traits);

static inline const char *text_or_empty(const char *text)
{
    return text ? text : "";
}
