/* The checks of a host against its file. */
#include "capture/survey.h"
#include "cli/doctor/doctor.h"
#include "json/json_text.h"

#include <ifaddrs.h>
#include <netinet/tcp.h>

static void check_rules(struct findings *findings, struct config_file *config)
{
    struct rule_set rules = {0};
    struct capture_survey survey;
    struct error error;
    if (!rule_set_make(config, &(struct capture_options){0}, &rules, &error) ||
        !capture_survey_take(true, &survey, &error))
        doctor_find(findings, GRADE_FAIL, "capture", "Correct that, and run doctor again", "%s: %s",
                    config->host->uid, error.text);
    else if (capture_survey_shows_rules(&survey, SITE_HOST) &&
             !capture_stamp_fits(survey.stamp, rules.host))
        doctor_find(findings, GRADE_FAIL, "capture",
                    "Reload the daemon or, with none, run: hboned capture install --config FILE",
                    "%s: the rules are not those of the file, so what it adds goes in plaintext",
                    config->host->uid);
    rule_set_free(&rules);
}

/* Other addresses of a listed family are most often those of bridges and tunnels. */
static void check_addresses(struct findings *findings, const struct config_file *config,
                            const struct workload *record)
{
    struct ifaddrs *all = NULL;
    if (getifaddrs(&all) != 0)
        return;
    for (const struct ifaddrs *one = all; one; one = one->ifa_next) {
        const union socket_address *name = (const union socket_address *)one->ifa_addr;
        int family = one->ifa_addr ? one->ifa_addr->sa_family : AF_UNSPEC;
        if (family != AF_INET && (family != AF_INET6 || IN6_IS_ADDR_LINKLOCAL(&name->v6.sin6_addr)))
            continue;
        struct address address = address_from_socket(name);
        if (!ip_is_loopback(&address.ip) && !workload_first_ip(record, ip_is_v4(&address.ip)) &&
            !host_captures_leaving(&config->capture, &address))
            doctor_find(findings, GRADE_WARN, "capture", "Add it to workloadIps, on every host",
                        "%s: its address %s is not listed, so peers reach it in plaintext",
                        config->host->uid, ip_text(&address.ip).text);
    }
    freeifaddrs(all);
}

/* The table has each address as 32-bit words in the machine's order. */
static bool parse_listener(const char *line, struct address *out)
{
    char host[33];
    char port[5];
    char state[3];
    if (sscanf(line, "%*s %32[0-9A-F]:%4s %*s %2s", host, port, state) != 3 ||
        strtoul(state, NULL, 16) != TCP_LISTEN)
        return false;
    uint32_t words[4];
    size_t count = strlen(host) / 8;
    for (size_t i = count; i-- > 0; host[8 * i] = '\0')
        words[i] = (uint32_t)strtoul(host + 8 * i, NULL, 16);
    out->port = (uint16_t)strtoul(port, NULL, 16);
    return ip_from_bytes((const uint8_t *)words, count * sizeof *words, &out->ip);
}

static void add_listening_ports(const char *path, struct port_set *ports)
{
    FILE *table = fopen(path, "re");
    struct address address;
    for (char line[256]; table && fgets(line, sizeof line, table);)
        if (parse_listener(line, &address) && !ip_is_loopback(&address.ip))
            port_set_put(ports, address.port, true);
    if (table)
        fclose(table);
}

static void check_open_ports(struct findings *findings, const struct config_file *config)
{
    struct port_set listening = {0};
    add_listening_ports("/proc/self/net/tcp", &listening);
    add_listening_ports("/proc/self/net/tcp6", &listening);
    struct buffer list = {0};
    for (uint16_t port = 1; port != 0; port++) {
        if (port_set_has(&listening, port) && !host_captures_arriving(&config->capture, port) &&
            !port_set_has(&config->capture.exempt, port) &&
            !host_port_is_daemons(&config->settings, port))
            buffer_printf(&list, " %u", port);
    }
    if (list.failed)
        json_append(&findings->list, NULL);
    else if (list.length > 0)
        doctor_find(findings, GRADE_WARN, "capture",
                    "Add each to inboundPorts or, if it is meant to be open, leave it",
                    "%s: plaintext passes its policies on the listening ports:%s",
                    config->host->uid, (const char *)list.data);
    buffer_free(&list);
}

void doctor_check_host(struct findings *findings, struct config_file *config)
{
    const struct local_workload *host = config->host;
    check_rules(findings, config);
    const struct workload *record =
        mesh_find_local(mesh_lock(), host->name, host->namespace, host->service_account);
    if (record)
        check_addresses(findings, config, record);
    mesh_unlock();
    if (config->capture.has_policies)
        check_open_ports(findings, config);
}
