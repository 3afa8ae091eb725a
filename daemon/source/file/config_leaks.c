#include "source/file/config_leaks.h"

static const struct workload *as_workload(const struct record *record)
{
    return record->kind == RECORD_WORKLOAD ? (const struct workload *)record : NULL;
}

/* `tunnelled` says, by "IP/NETWORK", whether the workloads so far that have it speak HBONE. */
static void check_addresses(struct json_node node, const struct workload *workload,
                            json_t *tunnelled)
{
    for (size_t i = 0; i < workload->ip_count; i++) {
        struct address_text ip = ip_text(&workload->ips[i]);
        struct error key;
        error_set(&key, "%s/%s", ip.text, workload->network);
        json_t *earlier = json_object_get(tunnelled, key.text);
        if (workload->traits->host_network) {
            /* It only borrows the address, so routing does not find it there. */
            if (workload->hbone && !json_is_true(earlier))
                json_read_fail(json_read_member(&node, "networkMode"),
                               "the addresses of a HostNetwork workload are reached in plaintext. "
                               "Leave this key out, also for a host, or set \"protocol\": \"TCP\"");
        } else if (earlier && json_is_true(earlier) != workload->hbone) {
            json_read_fail(node, "an earlier workload has %s too, with the other protocol",
                           ip.text);
        } else if (json_object_set_new_nocheck(tunnelled, key.text,
                                               json_boolean(workload->hbone))) {
            json_read_fail(node, "out of memory");
        }
    }
}

void config_leaks_check_addresses(const struct json_node *workloads, const struct mesh_change *mesh)
{
    json_t *tunnelled = json_object();
    for (size_t i = 0, position = 0; i < mesh->added.count; i++) {
        const struct workload *workload = as_workload(mesh->added.records[i]);
        if (workload)
            check_addresses(json_read_element(workloads, position++), workload, tunnelled);
    }
    json_decref(tunnelled);
}

/* An address on another network means nothing to `local`, which would dial it in plaintext. That
 * is right only where gateways show that there are several networks. */
void config_leaks_check_networks(struct json_node node, const struct mesh_change *mesh,
                                 const struct workload *local)
{
    json_t *behind_gateways = json_object();
    for (size_t i = 0; i < mesh->added.count; i++) {
        const struct workload *other = as_workload(mesh->added.records[i]);
        if (other && other->traits->network_gateway &&
            json_object_set_new(behind_gateways, other->network, json_true()) != 0)
            json_read_fail(node, "out of memory");
    }
    for (size_t i = 0; i < mesh->added.count; i++) {
        const struct workload *other = as_workload(mesh->added.records[i]);
        if (other && other->hbone && other->ip_count > 0 && other->network != local->network &&
            !json_object_get(behind_gateways, other->network) &&
            !json_object_get(behind_gateways, local->network))
            json_read_fail(
                node,
                "it is on the network \"%s\", and would reach %s on \"%s\" in plaintext. "
                "Give both one network, or that workload a networkGateway",
                local->network, other->record.key, other->network);
    }
    json_decref(behind_gateways);
}
