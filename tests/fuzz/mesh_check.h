/* For the targets that fill the mesh. */
#pragma once

#include "admin/mesh_dump.h"
#include "fuzz.h"
#include "mesh/mesh_change.h"
#include "mesh/route/route.h"

__attribute__((constructor)) static void configure_mesh(void)
{
    mesh_configure(&(struct mesh_options){"", "", "cluster.local", "", .ipv6_enabled = true});
}

static inline void route_from(const struct mesh *mesh, const struct workload *source)
{
    static const char *const destinations[] = {"10.96.0.1:80", "10.0.0.2:8080", "[fd00::2]:80"};
    struct error error;
    for (size_t i = 0; i < ARRAY_LENGTH(destinations); i++) {
        struct outbound_query query = {.source = source, .source_ip = ip_loopback(i < 2)};
        struct route_plan plan;
        REQUIRE(address_parse(destinations[i], &query.destination));
        REQUIRE(route_outbound(mesh, &query, &plan, &error) != REASON_NONE || plan.count > 0);
        route_plan_release(&plan);
        route_inbound(mesh,
                      &(struct inbound_query){source, ip_loopback(true), destinations[i], "web",
                                              source->labels.identity, true},
                      &(struct inbound_route){0}, &error);
    }
}

/* Whatever the mesh has accepted can be dumped, and routed by. */
static inline void check_mesh(void)
{
    for (enum record_kind kind = 0; kind < RECORD_KIND_COUNT; kind++) {
        struct mesh_dump *dump = mesh_dump_new(kind);
        for (json_t *record; mesh_dump_next(dump, &record); json_decref(record))
            REQUIRE(record);
        mesh_dump_free(dump);
    }
    const struct mesh *mesh = mesh_lock();
    const struct record *record;
    for (size_t at = 0; (record = mesh_next_record(mesh, RECORD_WORKLOAD, &at));)
        route_from(mesh, (const struct workload *)record);
    mesh_unlock();
}
