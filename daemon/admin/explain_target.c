/* Finds the addresses that the target of a question stands for. */
#include "admin/explanation.h"

#include "base/name.h"
#include "mesh/endpoints.h"
#include "settings/settings.h"

const char *explanation_network(const struct explanation *explanation)
{
    const struct workload *source = explanation->query.source;
    return source ? source->network : settings.network;
}

const char *explanation_namespace(const struct explanation *explanation)
{
    const struct workload *source = explanation->query.source;
    return source ? source->labels.namespace : "";
}

bool explanation_has_family(const struct explanation *explanation, bool v4)
{
    const struct outbound_query *query = &explanation->query;
    return query->source ? workload_first_ip(query->source, v4) || query->source->ip_count == 0
                         : ip_is_v4(&query->source_ip) == v4;
}

/* As the search domains of a pod would complete it. */
static const struct service *find_by_hostname(const struct explanation *explanation,
                                              const char *host)
{
    const char *namespace = explanation_namespace(explanation);
    const char *domain = mesh_options(explanation->mesh)->cluster_domain;
    struct error names[4];
    size_t length = strlen(host);
    error_set(&names[0], "%.*s", (int)(length - (length > 0 && host[length - 1] == '.')), host);
    error_set(&names[1], "%s.%s.svc.%s", host, namespace, domain);
    error_set(&names[2], "%s.svc.%s", host, domain);
    error_set(&names[3], "%s.%s", host, domain);
    const struct service *service = NULL;
    for (size_t i = 0; !service && i < ARRAY_LENGTH(names); i++)
        service = mesh_find_service_named(
            explanation->mesh, &(struct hostname_query){names[i].text, .namespace = namespace});
    return service;
}

/* By NAME or NAMESPACE/NAME. Of several, one in the source's namespace wins; or else it is an
 * error. */
static bool find_by_name(const struct explanation *explanation, enum record_kind kind,
                         const char *text, const struct record **out, struct error *error)
{
    const struct record *rival = NULL;
    bool is_near = false;
    const struct record *record;
    for (size_t at = 0; (record = mesh_next_record(explanation->mesh, kind, &at));) {
        const struct service *service = (const struct service *)record;
        const struct workload *workload = (const struct workload *)record;
        const char *namespace =
            kind == RECORD_SERVICE ? service->namespace : workload->labels.namespace;
        const char *name = kind == RECORD_SERVICE ? service->name : workload->labels.name;
        bool near = strcmp(namespace, explanation_namespace(explanation)) == 0;
        if (!(name_is_called(text, namespace, name) || strcmp(text, record->key) == 0) ||
            near < is_near)
            continue;
        rival = near == is_near ? *out : NULL;
        *out = record;
        is_near = near;
    }
    return !rival || error_set(error, "\"%s\" could be %s or %s; give --to one of those", text,
                               rival->key, (*out)->key);
}

static void add_ip(const struct explanation *explanation, const struct ip *ip,
                   struct explain_targets *out)
{
    if (!explanation_has_family(explanation, ip_is_v4(ip)) ||
        (out->count > 0 && ip_is_v4(ip) != ip_is_v4(&out->ips[0])))
        return;
    if (out->count < EXPLAIN_MOST_TARGETS)
        out->ips[out->count] = *ip;
    out->count++;
}

static void add_workload(const struct explanation *explanation, const struct workload *workload,
                         struct explain_targets *out)
{
    size_t before = out->count;
    for (size_t i = 0; i < workload->ip_count && out->count == before; i++)
        add_ip(explanation, &workload->ips[i], out);
}

/* `member` picks one endpoint of a headless service by its name, unless it is NULL. */
static void add_service(const struct explanation *explanation, const struct service *service,
                        const char *member, struct explain_targets *out)
{
    bool is_headless = true;
    for (size_t i = 0; i < service->address_count; i++) {
        const struct service_address *address = &service->addresses[i];
        is_headless &= !service_address_is_vip(address);
        if (!member && out->count == 0 && service_address_is_vip(address) &&
            strcmp(address->network, explanation_network(explanation)) == 0)
            add_ip(explanation, &address->range.ip, out);
    }
    for (size_t i = 0; is_headless && i < service->endpoints->count; i++) {
        const struct workload *endpoint = service->endpoints->workloads[i];
        if (member ? strcasecmp(endpoint->labels.name, member) == 0
                   : !endpoint->unhealthy || service->balancing.allow_unhealthy)
            add_workload(explanation, endpoint, out);
    }
}

/* All the replicas of a Deployment or the like. */
static void add_replicas(const struct explanation *explanation, const char *text,
                         struct explain_targets *out)
{
    const char *own = explanation_namespace(explanation);
    const struct record *record;
    for (size_t at = 0; (record = mesh_next_record(explanation->mesh, RECORD_WORKLOAD, &at));) {
        const struct workload *workload = (const struct workload *)record;
        const struct workload_labels *labels = &workload->labels;
        if (*labels->workload_name &&
            name_is_called(text, labels->namespace, labels->workload_name) &&
            (strchr(text, '/') || !*own || strcmp(labels->namespace, own) == 0))
            add_workload(explanation, workload, out);
    }
}

/* What DNS would answer comes first, as it does for an application. */
static bool add_named(const struct explanation *explanation, char *host,
                      struct explain_targets *out, struct error *error)
{
    const struct record *found = (const struct record *)find_by_hostname(explanation, host);
    char *dot = strchr(host, '.');
    const struct service *parent = !found && dot ? find_by_hostname(explanation, dot + 1) : NULL;
    if (parent) {
        *dot = '\0';
        add_service(explanation, parent, host, out);
        *dot = '.';
    }
    if (out->count > 0)
        return true;
    if ((!found && !find_by_name(explanation, RECORD_WORKLOAD, host, &found, error)) ||
        (!found && !find_by_name(explanation, RECORD_SERVICE, host, &found, error)))
        return false;
    if (!found)
        add_replicas(explanation, host, out);
    else if (found->kind == RECORD_SERVICE)
        add_service(explanation, (const struct service *)found, NULL, out);
    else
        add_workload(explanation, (const struct workload *)found, out);
    if (out->count > 0)
        return true;
    return found
               ? error_set(error, "%s has no address that the source could dial", found->key)
               : error_set(error, "\"%s\" is no address, and no service or workload has that name",
                           host);
}

bool explanation_find_targets(struct explanation *explanation, const char *to,
                              struct explain_targets *out, struct error *error)
{
    char host[HOSTNAME_SIZE];
    if (!address_split(to, host, sizeof host, &out->port) || out->port == 0)
        return error_set(error,
                         "\"%s\" is not ADDRESS:PORT, as db:5432, 10.0.0.1:80 or [fd00::1]:80", to);
    out->count = ip_parse(host, &out->ips[0]);
    if (out->count > 0)
        return true;
    if (!add_named(explanation, host, out, error))
        return false;
    if (out->count == 1)
        explanation_say(explanation, "%s has the address %s", host, ip_text(&out->ips[0]).text);
    else
        explanation_say(explanation, "%s has %zu addresses, and the application picks one", host,
                        out->count);
    return true;
}
