#include "dns/resolv_conf.h"

#include "dns/resolver_files.h"

#include <arpa/nameser.h>
#include <pthread.h>
#include <stdatomic.h>

static void take_server(struct resolv_conf *conf, char *word)
{
    struct address server = {.port = NS_DEFAULTPORT};
    word[strcspn(word, "%")] = '\0';
    if (conf->server_count < RESOLV_CONF_MOST_SERVERS && ip_parse(word, &server.ip))
        conf->servers[conf->server_count++] = server;
}

static void take_domain(struct search_list *list, char *domain)
{
    size_t length = strlen(domain);
    if (length > 0 && domain[length - 1] == '.')
        domain[--length] = '\0';
    if (length > 0 && list->count < RESOLV_CONF_MOST_DOMAINS) /* the root is always tried */
        list->domains[list->count++] = domain;
}

static void take_line(struct resolv_conf *conf, char *line)
{
    static const char blanks[] = " \t\r";
    static const char dots_option[] = "ndots:";
    char *rest = NULL;
    line[strcspn(line, "#;")] = '\0';
    const char *key = strtok_r(line, blanks, &rest);
    bool is_list = key && (strcmp(key, "search") == 0 || strcmp(key, "domain") == 0);
    if (is_list)
        conf->search.count = 0; /* the last such line counts */
    for (char *word = NULL; key && (word = strtok_r(NULL, blanks, &rest));)
        if (is_list)
            take_domain(&conf->search, word);
        else if (strcmp(key, "nameserver") == 0)
            take_server(conf, word);
        else if (strcmp(key, "options") == 0 &&
                 strncmp(word, dots_option, strlen(dots_option)) == 0)
            conf->search.least_dots = (unsigned)strtoul(word + strlen(dots_option), NULL, 10);
}

bool resolv_conf_read(struct resolv_conf *out)
{
    *out = (struct resolv_conf){.search.least_dots = 1};
    if (!resolver_file_read(RESOLVER_FILE_SERVERS, &out->search.text)) {
        buffer_free(&out->search.text);
        return false;
    }
    for (char *lines = (char *)out->search.text.data, *line = NULL; (line = strsep(&lines, "\n"));)
        take_line(out, line);
    if (out->server_count == 0) /* as in libc */
        out->servers[out->server_count++] = (struct address){ip_loopback(true), NS_DEFAULTPORT};
    return true;
}

const struct resolv_conf *resolv_conf_get(void)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static struct resolv_conf conf;
    static atomic_bool loaded;
    if (!loaded) {
        pthread_mutex_lock(&lock);
        loaded = loaded || resolv_conf_read(&conf);
        pthread_mutex_unlock(&lock);
    }
    return loaded ? &conf : NULL;
}
