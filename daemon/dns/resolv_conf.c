#include "dns/resolv_conf.h"

#include "base/file.h"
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

static void take_domain(struct search_list *list, char *domain)
{
    size_t length = strlen(domain);
    if (length > 0 && domain[length - 1] == '.')
        domain[--length] = '\0';
    if (length > 0 && list->count < RESOLV_CONF_MOST_DOMAINS) /* the root is always tried */
        list->domains[list->count++] = domain;
}

void resolv_conf_read_search(struct search_list *out)
{
    static const char blanks[] = " \t\r";
    static const char dots_option[] = "ndots:";
    *out = (struct search_list){.least_dots = 1};
    if (!file_read(settings.resolv_conf_path, MIB, &out->text, &(struct error){0}))
        return;
    for (char *lines = (char *)out->text.data, *line = NULL; (line = strsep(&lines, "\n"));) {
        char *rest = NULL;
        line[strcspn(line, "#;")] = '\0';
        const char *key = strtok_r(line, blanks, &rest);
        bool is_list = key && (strcmp(key, "search") == 0 || strcmp(key, "domain") == 0);
        if (is_list)
            out->count = 0; /* the last such line counts */
        for (char *word = NULL; key && (word = strtok_r(NULL, blanks, &rest));)
            if (is_list)
                take_domain(out, word);
            else if (strcmp(key, "options") == 0 &&
                     strncmp(word, dots_option, strlen(dots_option)) == 0)
                out->least_dots = (unsigned)strtoul(word + strlen(dots_option), NULL, 10);
    }
}

static bool load(struct resolv_conf *conf)
{
    ares_channel channel;
    if (resolv_conf_open_channel(&channel, &(struct ares_options){0}, 0) != ARES_SUCCESS)
        return false;
    struct ares_addr_port_node *servers = NULL;
    bool loaded = ares_get_servers_ports(channel, &servers) == ARES_SUCCESS && servers;
    if (loaded) {
        take_servers(conf, servers);
        resolv_conf_read_search(&conf->search);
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
