#include "admin/mesh_dump.h"

#include "mesh/authz/policy_json.h"
#include "mesh/endpoints.h"
#include "mesh/identity.h"
#include "mesh/route/gateway.h"
#include "mesh/store.h"
#include "mesh/words.h"
#include "json/json_text.h"

struct mesh_dump {
    struct record_list list;
    size_t next;
};

static const char *unless_empty(const char *text)
{
    return *text ? text : NULL;
}

static json_t *write_gateway(const struct gateway *gateway)
{
    char text[GATEWAY_TEXT_SIZE];
    gateway_text(gateway, text);
    return json_pack("{ss si}", "destination", text, "hboneMtlsPort", gateway->port);
}

static json_t *write_ports(const struct port_map *ports)
{
    json_t *object = json_object();
    for (size_t i = 0; i < ports->count; i++) {
        char key[sizeof "65535"];
        snprintf(key, sizeof key, "%u", ports->mappings[i].service_port);
        json_put(&object, key, json_integer(ports->mappings[i].target_port));
    }
    return object;
}

static void put_traits(json_t **object, const struct workload_traits *traits)
{
    if (traits->waypoint)
        json_put(object, "waypoint", write_gateway(traits->waypoint));
    if (traits->network_gateway)
        json_put(object, "networkGateway", write_gateway(traits->network_gateway));
    if (traits->native_tunnel)
        json_put(object, "nativeTunnel", json_true());
    if (traits->application_tunnel != APPLICATION_TUNNEL_ABSENT) {
        json_t *tunnel =
            json_pack("{ss}", "protocol", application_tunnel_words[traits->application_tunnel]);
        json_put(&tunnel, "port",
                 traits->application_port ? json_integer(traits->application_port) : json_null());
        json_put(object, "applicationTunnel", tunnel);
    }
    if (traits->membership_count > 0) {
        json_t *keys = json_array();
        for (size_t i = 0; i < traits->membership_count; i++)
            json_append(&keys, json_string(traits->memberships[i].service_key));
        json_put(object, "services", keys);
    }
}

static bool states_identity(const struct workload *workload)
{
    char usual[IDENTITY_MOST_BYTES + 1];
    snprintf(usual, sizeof usual, IDENTITY_SCHEME "%s/ns/%s/sa/%s", workload->traits->trust_domain,
             workload->labels.namespace, workload->traits->service_account);
    return *workload->labels.identity && strcmp(usual, workload->labels.identity) != 0;
}

static json_t *write_workload(const struct workload *workload)
{
    const struct workload_labels *labels = &workload->labels;
    const struct workload_traits *traits = workload->traits;
    json_t *ips = json_array();
    for (size_t i = 0; i < workload->ip_count; i++)
        json_append(&ips, json_string(ip_text(&workload->ips[i]).text));
    /* clang-format off */
    json_t *object = json_pack(
        "{so ss* ss ss ss ss ss* ss* ss* ss* ss ss* ss* ss* ss* ss ss sI}",
        "workloadIps", ips,
        "uid", unless_empty(workload->record.key),
        "name", labels->name,
        "namespace", labels->namespace,
        "protocol", protocol_words[workload->hbone],
        "networkMode", network_mode_words[traits->host_network],
        "trustDomain", unless_empty(traits->trust_domain),
        "serviceAccount", unless_empty(traits->service_account),
        "network", unless_empty(workload->network),
        "workloadName", unless_empty(labels->workload_name),
        "workloadType", workload_type_words[labels->type],
        "canonicalName", unless_empty(labels->canonical_name),
        "canonicalRevision", unless_empty(labels->canonical_revision),
        "hostname", unless_empty(traits->hostname),
        "node", unless_empty(workload->node),
        "status", status_words[workload->unhealthy],
        "clusterId", labels->cluster,
        "capacity", (json_int_t)workload->capacity);
    /* clang-format on */
    put_traits(&object, traits);
    if (states_identity(workload))
        json_put(&object, "identity", json_string(labels->identity));
    if (*labels->region || *labels->zone || *workload->subzone)
        json_put(&object, "locality",
                 json_pack("{ss ss ss}", "region", labels->region, "zone", labels->zone, "subzone",
                           workload->subzone));
    if (workload->policy_count > 0) {
        json_t *keys = json_array();
        for (size_t i = 0; i < workload->policy_count; i++)
            json_append(&keys, json_string(workload->policies[i].key));
        json_put(&object, "authorizationPolicies", keys);
    }
    return object;
}

static void put_addresses(json_t **object, const struct service *service)
{
    json_t *vips = json_array();
    json_t *ranges = json_array();
    for (size_t i = 0; i < service->address_count; i++) {
        const struct service_address *address = &service->addresses[i];
        if (service_address_is_vip(address))
            json_append(&vips,
                        json_sprintf("%s/%s", address->network, ip_text(&address->range.ip).text));
        else
            json_append(&ranges, json_pack("{ss ss}", "network", address->network, "cidr",
                                           cidr_text(&address->range).text));
    }
    json_put(object, "vips", vips);
    if (ranges && json_array_size(ranges) == 0)
        json_decref(ranges);
    else
        json_put(object, "cidrVips", ranges);
}

/* As in ztunnel, endpoints that cannot be chosen for their health are left out. */
static json_t *write_endpoints(const struct service *service)
{
    const struct endpoints *endpoints = store_endpoints(store_for_writer(), service->record.key);
    json_t *object = json_object();
    for (size_t i = 0; endpoints && i < endpoints->count; i++) {
        const struct workload *workload = endpoints->workloads[i];
        if (workload->unhealthy && !service->balancing.allow_unhealthy)
            continue;
        json_put(&object, workload->record.key,
                 json_pack("{ss so ss}", "workloadUid", workload->record.key, "port",
                           write_ports(&workload_membership(workload, service)->ports), "status",
                           status_words[workload->unhealthy]));
    }
    return object;
}

static json_t *write_balancing(const struct balancing *balancing)
{
    json_t *scopes = json_array();
    for (size_t i = 0; i < balancing->scope_count; i++)
        json_append(&scopes, json_string(balance_scope_words[balancing->scopes[i]]));
    return json_pack("{so ss ss}", "routingPreferences", scopes, "mode",
                     balance_mode_words[balancing->mode], "healthPolicy",
                     health_policy_words[balancing->allow_unhealthy]);
}

static json_t *write_service(const struct service *service)
{
    json_t *names = json_array();
    for (size_t i = 0; i < service->alternative_name_count; i++)
        json_append(&names, json_string(service->alternative_names[i]));
    /* clang-format off */
    json_t *object = json_pack(
        "{ss ss ss so so so ss* sb ss}",
        "name", service->name,
        "namespace", service->namespace,
        "hostname", service->hostname,
        "ports", write_ports(&service->ports),
        "endpoints", write_endpoints(service),
        "subjectAltNames", names,
        "ipFamilies", family_words[service->families],
        "canonical", service->canonical,
        "visibility", visibility_words[service->namespace_only]);
    /* clang-format on */
    put_addresses(&object, service);
    if (service->waypoint)
        json_put(&object, "waypoint", write_gateway(service->waypoint));
    if (service->weighted_waypoint_count > 0) {
        json_t *waypoints = json_array();
        for (size_t i = 0; i < service->weighted_waypoint_count; i++) {
            const struct gateway *waypoint = &service->weighted_waypoints[i];
            json_append(&waypoints, json_pack("{so sI}", "destination", write_gateway(waypoint),
                                              "weight", (json_int_t)waypoint->weight));
        }
        json_put(&object, "weightedWaypoints", waypoints);
    }
    if (service->balancing.present)
        json_put(&object, "loadBalancer", write_balancing(&service->balancing));
    return object;
}

static json_t *write_policy(const struct policy *policy)
{
    return json_pack("{ss ss ss ss so sb}", "name", policy->name, "namespace", policy->namespace,
                     "scope", policy_scope_words[policy->scope], "action",
                     action_words[policy->deny], "rules", policy_json_write(policy), "dryRun",
                     policy->dry_run);
}

static int compare_keys(const void *a, const void *b)
{
    return strcmp((*(struct record *const *)a)->key, (*(struct record *const *)b)->key);
}

struct mesh_dump *mesh_dump_new(enum record_kind kind)
{
    struct mesh_dump *dump = calloc(1, sizeof *dump);
    const struct record *record;
    for (size_t at = 0; dump && (record = mesh_next_record(store_for_writer(), kind, &at));) {
        if (!record_list_push(&dump->list, record_ref(record))) {
            mesh_dump_free(dump);
            return NULL;
        }
    }
    if (dump && dump->list.count > 1)
        qsort(dump->list.records, dump->list.count, sizeof(void *), compare_keys);
    return dump;
}

bool mesh_dump_next(struct mesh_dump *dump, json_t **out)
{
    if (dump->next == dump->list.count)
        return false;
    const struct record *record = dump->list.records[dump->next++];
    if (record->kind == RECORD_WORKLOAD)
        *out = write_workload((const struct workload *)record);
    else if (record->kind == RECORD_SERVICE)
        *out = write_service((const struct service *)record);
    else
        *out = write_policy((const struct policy *)record);
    return true;
}

void mesh_dump_free(struct mesh_dump *dump)
{
    if (dump)
        record_list_free(&dump->list);
    free(dump);
}
