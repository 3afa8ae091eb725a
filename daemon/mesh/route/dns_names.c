#include "mesh/route/dns_names.h"

#include "base/dice.h"
#include "mesh/endpoints.h"

#include <strings.h>

struct search {
    const struct mesh *mesh;
    const char *namespace;
    /* The search domains of a pod: NS.svc.CD, svc.CD and CD. The last two point into the first. */
    char namespace_domain[2 * DNS_NAMES_SIZE];
    const char *service_domain;
    const char *cluster_domain;
    const struct service *found;
    bool by_wildcard;
};

/* The length of what comes before ".DOMAIN" at the end of `name`, or 0 if that is not there. */
static size_t length_before(const char *name, const char *domain)
{
    size_t name_length = strlen(name);
    size_t suffix_length = strlen(domain) + 1;
    if (name_length <= suffix_length)
        return 0;
    size_t length = name_length - suffix_length;
    return name[length] == '.' && strcasecmp(name + length + 1, domain) == 0 ? length : 0;
}

static bool try_hostname(struct search *search, const char *hostname)
{
    struct hostname_query query = {
        .hostname = hostname,
        .namespace = search->namespace,
        .preferred_namespace = mesh_options(search->mesh)->preferred_service_namespace,
        /* Elsewhere a service with no VIP is a name for upstream to resolve, not a headless one. */
        .needs_address = length_before(hostname, search->service_domain) == 0,
    };
    search->found = mesh_find_service_named(search->mesh, &query);
    return search->found != NULL;
}

/* Tries NAME.DOMAIN, or NAME for a domain of NULL: exactly, then as ever wider wildcards. */
static bool try_candidate(struct search *search, const char *name, const char *domain)
{
    char candidate[DNS_NAMES_SIZE];
    int length = snprintf(candidate, sizeof candidate, "%s%s%s", name, domain ? "." : "",
                          domain ? domain : "");
    if (length <= 0 || length >= (int)sizeof candidate)
        return false;
    search->by_wildcard = false;
    if (try_hostname(search, candidate))
        return true;
    search->by_wildcard = true;
    for (char *dot = strchr(candidate + 1, '.'); dot; dot = strchr(dot + 1, '.')) {
        dot[-1] = '*';
        if (try_hostname(search, dot - 1))
            return true;
    }
    return false;
}

static bool try_with_expansions(struct search *search, const char *name)
{
    if (try_candidate(search, name, NULL))
        return true;
    size_t labels = 1;
    for (const char *at = name; *at; at++)
        labels += *at == '.';
    if ((labels == 3 || labels == 4) && length_before(name, "svc") > 0 &&
        try_candidate(search, name, search->cluster_domain))
        return true;
    if ((labels == 2 || labels == 3) && try_candidate(search, name, search->service_domain))
        return true;
    return labels <= 2 && try_candidate(search, name, search->namespace_domain);
}

/* Keeps a fair sample, in a fair order, of however many addresses are offered. */
static void offer(struct dns_names_answer *answer, const struct ip *ip, size_t *offered,
                  uint64_t *dice)
{
    size_t place = dice_next(dice) % ++*offered;
    if (answer->count < DNS_NAMES_MOST_ADDRESSES) {
        if (place < answer->count)
            answer->addresses[answer->count] = answer->addresses[place];
        answer->count++;
    }
    if (place < answer->count)
        answer->addresses[place] = *ip;
}

static void add_addresses(const struct service *service, const struct dns_names_query *query,
                          struct dns_names_answer *answer)
{
    uint64_t dice = query->dice;
    size_t offered = 0;
    bool headless = true;
    for (size_t i = 0; i < service->address_count; i++) {
        const struct service_address *address = &service->addresses[i];
        if (!service_address_is_vip(address))
            continue;
        headless = false;
        if (ip_is_v4(&address->range.ip) == query->v4 && address->network == query->client->network)
            offer(answer, &address->range.ip, &offered, &dice);
    }
    for (size_t i = 0; headless && i < service->endpoints->count; i++) {
        const struct workload *endpoint = service->endpoints->workloads[i];
        const struct ip *ip = workload_first_ip(endpoint, query->v4);
        if (ip && (!endpoint->unhealthy || service->balancing.allow_unhealthy))
            offer(answer, ip, &offered, &dice);
    }
}

/* Only the cluster's DNS knows what to say without one: an alias, or that there is no such name. */
static bool has_any_address(const struct service *service)
{
    for (size_t i = 0; i < service->address_count; i++)
        if (service_address_is_vip(&service->addresses[i]))
            return true;
    for (size_t i = 0; i < service->endpoints->count; i++) {
        const struct workload *endpoint = service->endpoints->workloads[i];
        if ((workload_first_ip(endpoint, true) || workload_first_ip(endpoint, false)) &&
            (!endpoint->unhealthy || service->balancing.allow_unhealthy))
            return true;
    }
    return false;
}

bool dns_names_find(const struct mesh *mesh, const struct dns_names_query *query,
                    struct dns_names_answer *answer)
{
    answer->alias[0] = '\0';
    answer->count = 0;
    char name[DNS_NAMES_SIZE];
    size_t length = strlen(query->name);
    length -= length > 0 && query->name[length - 1] == '.';
    struct search search = {.mesh = mesh, .namespace = query->client->labels.namespace};
    if (length >= sizeof name ||
        snprintf(search.namespace_domain, sizeof search.namespace_domain, "%s.svc.%s",
                 search.namespace,
                 mesh_options(mesh)->cluster_domain) >= (int)sizeof search.namespace_domain)
        return false;
    memcpy(name, query->name, length);
    name[length] = '\0';
    search.service_domain = search.namespace_domain + strlen(search.namespace) + 1;
    search.cluster_domain = search.service_domain + strlen("svc.");

    const char *pod_domains[] = {search.namespace_domain, search.service_domain,
                                 search.cluster_domain};
    const char *const *domains = query->search_domains ? query->search_domains : pod_domains;
    size_t count = query->search_domains ? query->search_domain_count : ARRAY_LENGTH(pod_domains);
    bool found = try_with_expansions(&search, name);
    for (size_t i = 0; !found && i < count; i++) {
        size_t stripped = length_before(name, domains[i]);
        if (stripped == 0)
            continue;
        name[stripped] = '\0';
        found = try_with_expansions(&search, name);
        if (found && !search.by_wildcard)
            memcpy(answer->alias, name, stripped + 1);
        name[stripped] = '.';
    }
    found = found && has_any_address(search.found);
    if (found && service_allows_family(search.found, query->v4) &&
        (query->v4 || mesh_options(mesh)->ipv6_enabled))
        add_addresses(search.found, query, answer);
    if (answer->count == 0)
        answer->alias[0] = '\0';
    return found;
}
