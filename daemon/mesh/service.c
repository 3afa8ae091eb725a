#include "base/name.h"
#include "mesh/record_parts.h"

struct record *service_new(struct record_label label, const struct service *draft,
                           struct error *error)
{
    size_t gateway_count = draft->weighted_waypoint_count + (draft->waypoint ? 1 : 0);
    struct record_packer packer = {0};
    struct service *service =
        record_allocate(RECORD_SERVICE, label,
                        sizeof *service + gateway_count * sizeof(struct gateway) +
                            draft->address_count * sizeof(struct service_address) +
                            draft->alternative_name_count * sizeof(const char *) +
                            draft->ports.count * sizeof(struct port_mapping));
    if (!service)
        return record_finish(NULL, &packer, error);
    packer.next = (char *)(service + 1);
    service->name = pack_name(&packer, draft->name);
    service->namespace = pack_name(&packer, draft->namespace);
    service->hostname = pack_name(&packer, draft->hostname);
    service->balancing = draft->balancing;
    service->families = draft->families;
    service->canonical = draft->canonical;
    service->namespace_only = draft->namespace_only;
    service->is_stand_in = draft->is_stand_in;
    service->waypoint = pack_gateways(&packer, draft->waypoint, 1);
    service->weighted_waypoint_count = draft->weighted_waypoint_count;
    service->weighted_waypoints =
        pack_gateways(&packer, draft->weighted_waypoints, draft->weighted_waypoint_count);

    struct service_address *addresses =
        pack_array(&packer, draft->addresses, draft->address_count, sizeof *addresses);
    for (size_t i = 0; i < draft->address_count; i++)
        addresses[i].network = pack_name(&packer, addresses[i].network);
    service->addresses = addresses;
    service->address_count = draft->address_count;

    const char **names = pack_array(&packer, NULL, draft->alternative_name_count, sizeof *names);
    for (size_t i = 0; i < draft->alternative_name_count; i++)
        names[i] = pack_name(&packer, draft->alternative_names[i]);
    service->alternative_names = names;
    service->alternative_name_count = draft->alternative_name_count;

    service->ports.count = draft->ports.count;
    service->ports.mappings =
        pack_array(&packer, draft->ports.mappings, draft->ports.count, sizeof(struct port_mapping));
    return record_finish(&service->record, &packer, error);
}

void service_release(const struct service *service)
{
    name_unref(service->name);
    name_unref(service->namespace);
    name_unref(service->hostname);
    gateways_release(service->waypoint, 1);
    gateways_release(service->weighted_waypoints, service->weighted_waypoint_count);
    for (size_t i = 0; i < service->address_count; i++)
        name_unref(service->addresses[i].network);
    for (size_t i = 0; i < service->alternative_name_count; i++)
        name_unref(service->alternative_names[i]);
}

const struct service *service_from_labels(const char *name, const char *namespace,
                                          const char *hostname)
{
    struct service draft = {.name = name, .namespace = namespace, .hostname = hostname};
    struct error ignored;
    return (const struct service *)service_new((struct record_label){0}, &draft, &ignored);
}

const struct service *service_ref(const struct service *service)
{
    return (const struct service *)record_ref((const struct record *)service);
}

void service_unref(const struct service *service)
{
    record_unref((const struct record *)service);
}

bool service_address_is_vip(const struct service_address *address)
{
    return address->range.length == cidr_of_host(&address->range.ip).length;
}

bool service_allows_family(const struct service *service, bool v4)
{
    return service->families != (v4 ? FAMILIES_V6 : FAMILIES_V4);
}
