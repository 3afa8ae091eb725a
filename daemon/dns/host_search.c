#include "dns/host_search.h"

#include "dns/ares_loop.h"
#include "dns/resolver_files.h"
#include "io/worker.h"
#include "settings/settings.h"

enum {
    MOST_TTL_S = 300
};

struct host_search {
    void (*done)(void *context, const struct host_finding *finding);
    void *context;
    char hostname[HOSTNAME_SIZE];
    char known_as[HOSTNAME_SIZE];
    struct resolv_conf conf;
    size_t bare_step; /* at which the name is tried with no domain: the first or the last */
    size_t step;      /* the next */
    bool is_over;
    bool has_timed_out; /* each further domain would take as long */
    char candidate[HOSTNAME_SIZE];
    struct host_finding finding;
    ev_timer turn; /* c-ares must not be called from its own callback */
};

static int family(void)
{
    return settings.ipv6_enabled ? AF_UNSPEC : AF_INET;
}

/* Neither family may crowd out the other. */
static void take_address(void *context, const struct ip *ip)
{
    struct host_answer *answer = context;
    size_t alike = 0;
    for (size_t i = 0; i < answer->count; i++)
        alike += ip_is_v4(&answer->ips[i]) == ip_is_v4(ip);
    if (alike < RESOLVER_MOST_ADDRESSES / 2 && (settings.ipv6_enabled || ip_is_v4(ip)))
        answer->ips[answer->count++] = *ip;
}

/* Returns how long the addresses hold. */
static int take_addresses(const struct ares_addrinfo *found, struct host_answer *answer)
{
    int ttl_s = MOST_TTL_S;
    for (const struct ares_addrinfo_cname *cname = found->cnames; cname; cname = cname->next)
        ttl_s = MIN(ttl_s, cname->ttl);
    for (const struct ares_addrinfo_node *node = found->nodes; node; node = node->ai_next) {
        union socket_address address;
        memcpy(&address, node->ai_addr, MIN(node->ai_addrlen, sizeof address));
        struct ip ip = address_from_socket(&address).ip;
        take_address(answer, &ip);
        ttl_s = MIN(ttl_s, node->ai_ttl);
    }
    return answer->count > 0 ? ttl_s : 0;
}

static void on_found(void *context, int status, UNUSED int timeouts, struct ares_addrinfo *found)
{
    struct host_search *search = context;
    struct host_finding *finding = &search->finding;
    if (found) {
        finding->ttl_s = take_addresses(found, &finding->answer);
        ares_freeaddrinfo(found);
    }
    bool is_denied = status == ARES_SUCCESS || status == ARES_ENOTFOUND || status == ARES_ENODATA;
    bool is_known = search->candidate[0] && strcmp(search->candidate, search->known_as) == 0;
    if (!is_denied || !finding->answer.failure) /* a failure tells more than a later denial */
        finding->answer.failure = ares_strerror(status == ARES_SUCCESS ? ARES_ENODATA : status);
    if (finding->answer.count > 0)
        memcpy(finding->found_as, search->candidate, HOSTNAME_SIZE);
    if (finding->answer.count > 0 || (is_known && is_denied))
        finding->is_outage = false;
    search->is_over = finding->answer.count > 0 || (is_known && !is_denied);
    search->has_timed_out |= status == ARES_ETIMEOUT;
    worker_start_timer(&search->turn, 0);
}

static bool next_candidate(struct host_search *search)
{
    while (!search->is_over && search->step <= search->conf.search.count) {
        size_t step = search->step++;
        bool is_bare = step == search->bare_step;
        const char *domain =
            is_bare ? "" : search->conf.search.domains[step - (search->bare_step == 0)];
        bool fits = snprintf(search->candidate, HOSTNAME_SIZE, "%s%s%s", search->hostname,
                             is_bare ? "" : ".", domain) < HOSTNAME_SIZE;
        bool is_known = strcmp(search->candidate, search->known_as) == 0;
        if (fits && (is_bare || is_known || !search->has_timed_out))
            return true;
    }
    return false;
}

static void on_turn(UNUSED struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    struct host_search *search = CONTAINER_OF(timer, struct host_search, turn);
    if (next_candidate(search)) {
        ares_loop_search(&search->conf, search->candidate, family(), on_found, search);
        return;
    }
    /* The earlier name may have left the search list. */
    search->finding.is_outage &= search->is_over;
    search->done(search->context, &search->finding);
    buffer_free(&search->conf.search.text);
    free(search);
}

bool host_search_start(const char *hostname, const char *known_as,
                       void (*done)(void *context, const struct host_finding *finding),
                       void *context)
{
    struct host_search *search = calloc(1, sizeof *search);
    if (!search)
        return false;
    *search = (struct host_search){done, context, .finding.is_outage = true};
    snprintf(search->hostname, HOSTNAME_SIZE, "%s", hostname);
    snprintf(search->known_as, HOSTNAME_SIZE, "%s", known_as);
    unsigned dots = 0;
    const char *end = hostname;
    for (; *end; end++)
        dots += *end == '.';
    if (!hosts_file_find(hostname, take_address, &search->finding.answer) ||
        !resolv_conf_read(&search->conf)) {
        free(search);
        return false;
    }
    if (end > hostname && end[-1] == '.')
        search->conf.search.count = 0;
    search->bare_step = dots >= search->conf.search.least_dots ? 0 : search->conf.search.count;
    ev_init(&search->turn, on_turn);
    on_found(search, ARES_ENOTFOUND, 0, NULL); /* which does not count if the file had it */
    return true;
}
