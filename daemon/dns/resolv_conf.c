#include "dns/resolv_conf.h"

#include "settings/settings.h"

#include <arpa/nameser.h>
#include <pthread.h>
#include <stdatomic.h>

int resolv_conf_open_channel(ares_channel *channel, struct ares_options *options, int mask)
{
    options->resolvconf_path = (char *)settings.resolv_conf_path;
    return ares_init_options(channel, options, mask | ARES_OPT_RESOLVCONF);
}

static void take_servers(struct resolv_conf *conf, const struct ares_addr_port_node *node)
{
    for (; node && conf->server_count < RESOLV_CONF_MOST_SERVERS; node = node->next) {
        struct address *server = &conf->servers[conf->server_count++];
        ip_from_bytes((const uint8_t *)&node->addr,
                      node->family == AF_INET ? NS_INADDRSZ : NS_IN6ADDRSZ, &server->ip);
        server->port = node->udp_port ? (uint16_t)node->udp_port : NS_DEFAULTPORT;
    }
}

static bool load(struct resolv_conf *conf)
{
    static struct ares_options options; /* owns the search domains */
    ares_channel channel;
    if (resolv_conf_open_channel(&channel, &(struct ares_options){0}, 0) != ARES_SUCCESS)
        return false;
    struct ares_addr_port_node *servers = NULL;
    int mask;
    bool loaded = ares_get_servers_ports(channel, &servers) == ARES_SUCCESS && servers &&
                  ares_save_options(channel, &options, &mask) == ARES_SUCCESS;
    if (loaded) {
        take_servers(conf, servers);
        for (int i = 0; i < options.ndomains; i++) {
            char *dot = strrchr(options.domains[i], '.');
            if (dot && dot[1] == '\0')
                *dot = '\0';
        }
        conf->search_domains = (const char *const *)options.domains;
        conf->search_domain_count = (size_t)options.ndomains;
    }
    ares_free_data(servers);
    ares_destroy(channel);
    return loaded;
}

const struct resolv_conf *resolv_conf_get(void)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static struct resolv_conf conf;
    static atomic_bool loaded;
    if (!loaded) {
        pthread_mutex_lock(&lock);
        loaded = loaded || load(&conf);
        pthread_mutex_unlock(&lock);
    }
    return loaded ? &conf : NULL;
}
