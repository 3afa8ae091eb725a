#include "capture/rules.h"

#include "base/file.h"

#include <ctype.h>
#include <net/if.h>

extern const char capture_template[], capture_host_template[], capture_zones_template[];
/* Global, since on arm64 the linker gives all local labels of a section the same GOT address. */
__asm__(".pushsection .rodata\n"
        ".globl capture_template, capture_host_template, capture_zones_template\n"
        "capture_template: .incbin \"config/capture.nft\"\n"
        ".byte 0\n"
        "capture_host_template: .incbin \"config/capture-host.nft\"\n"
        ".byte 0\n"
        "capture_zones_template: .incbin \"config/capture-zones.nft\"\n"
        ".byte 0\n"
        ".popsection");

/* Narrower than the kernel's rule, so that a name cannot be read as nft's syntax. */
static bool is_interface_name(const char *name)
{
    size_t length = 0;
    while (isalnum((unsigned char)name[length]) || (name[length] && strchr("-_.", name[length])))
        length++;
    return length > 0 && length < IF_NAMESIZE && !name[length];
}

static void write_line(const struct capture_options *options, const char *line, size_t length,
                       struct buffer *out)
{
    const struct {
        const char *ending;
        bool on;
    } conditions[] = {
        {" # if dns", options->dns == TRISTATE_ON},
        {" # if inbound", !options->no_inbound},
        {" # if probes", !options->no_probes},
        {" # if enrolling", options->spares_older},
    };
    for (size_t i = 0; i < ARRAY_LENGTH(conditions); i++) {
        const char *found =
            memmem(line, length, conditions[i].ending, strlen(conditions[i].ending));
        if (found && !conditions[i].on)
            return;
        if (found)
            length = (size_t)(found - line);
    }
    buffer_printf(out, "%.*s\n", (int)length, line);
}

const char *capture_zones_script(void)
{
    return strstr(capture_zones_template, "\n\n") + 1;
}

static bool write_template(const char *template, const struct capture_options *options,
                           uint32_t mark, struct buffer *out, struct error *error)
{
    /* With no mark, the rules would take every packet for the proxy's own and capture nothing. */
    if (mark == 0 || mark == CAPTURE_RETURN_MARK)
        return error_set(error, "the low 12 bits of packetMark (PACKET_MARK) must be neither 0 nor "
                                "0x111");
    buffer_printf(out, "define proxy_mark = %#x\n", mark);

    const char *line = strstr(template, "\n\n") + 1; /* past the file's own description */
    while (*line) {
        size_t length = strcspn(line, "\n");
        write_line(options, line, length, out);
        line += length + (line[length] == '\n');
    }
    buffer_append_text(out, capture_zones_script());
    return true;
}

static void write_stamp(struct buffer *out)
{
    uint8_t digest[SHA256_DIGEST_LENGTH];
    SHA256(out->data, out->length, digest);
    buffer_append_text(out, "add chain inet hboned stamp\n"
                            "add rule inet hboned stamp return comment \"" CAPTURE_STAMP_PREFIX);
    for (size_t i = 0; i < CAPTURE_STAMP_BYTES; i++)
        buffer_printf(out, "%02x", digest[i]);
    buffer_append_text(out, "\"\n");
}

bool capture_stamp_fits(const char *stamp, const char *script)
{
    return *stamp && strstr(script, stamp);
}

static bool keep_text(const struct buffer *script, char **out, struct error *error)
{
    *out = script->failed || !script->data ? NULL : strdup((const char *)script->data);
    return *out || error_set(error, "out of memory");
}

/* False if there is none. */
static bool write_dns_port(const struct settings *file, struct buffer *out)
{
    char host[INET6_ADDRSTRLEN];
    uint16_t port = 0;
    bool found = address_split(file->dns_address, host, sizeof host, &port);
    buffer_printf(out, "define dns_port = %u\n", port);
    return found;
}

static bool write_pod(const struct settings *file, const struct capture_options *given,
                      struct buffer *out, struct error *error)
{
    struct capture_options resolved = *given;
    if (given->dns == TRISTATE_AUTO)
        resolved.dns = file->dns_enabled ? TRISTATE_ON : TRISTATE_OFF;
    if (!write_dns_port(file, out) && resolved.dns == TRISTATE_ON)
        return error_set(error, "--dns needs the setting dnsAddress");
    if (!write_template(capture_template, &resolved, file->packet_mark & CAPTURE_MARK_MASK, out,
                        error))
        return false;
    for (size_t i = 0; i < given->interface_count; i++) {
        const char *name = given->interfaces[i];
        if (!is_interface_name(name))
            return error_set(error,
                             "\"%s\" is not an interface name of 1 to %d letters, digits, '-', '_' "
                             "and '.'",
                             name, IF_NAMESIZE - 1);
        buffer_printf(out, "add element inet hboned virtual_interfaces { \"%s\" }\n", name);
    }
    if (given->dns == TRISTATE_AUTO && !given->no_inbound && !given->no_probes &&
        given->interface_count == 0)
        write_stamp(out);
    return true;
}

static void write_ports(const char *set, const struct port_set *ports, struct buffer *out)
{
    for (unsigned first = 0, end; first <= UINT16_MAX; first = end + 1) {
        for (end = first; end <= UINT16_MAX && port_set_has(ports, (uint16_t)end);)
            end++;
        if (end == first + 1)
            buffer_printf(out, "add element inet hboned %s { %u }\n", set, first);
        else if (end > first)
            buffer_printf(out, "add element inet hboned %s { %u-%u }\n", set, first, end - 1);
    }
}

/* One statement a set: nft merges ranges that overlap only within a statement. */
static void write_family(const char *set, struct cidr_list list, bool v4, struct buffer *out)
{
    size_t written = 0;
    for (size_t i = 0; i < list.count; i++) {
        const struct cidr *range = &list.ranges[i];
        if (ip_is_v4(&range->ip) != v4)
            continue;
        if (written++ == 0)
            buffer_printf(out, "add element inet hboned %s_ipv%c {\n", set, v4 ? '4' : '6');
        buffer_printf(out, "\t%s,\n", cidr_text(range).text);
    }
    if (written > 0)
        buffer_append_text(out, "}\n");
}

static void write_ranges(const char *set, struct cidr_list list, struct buffer *out)
{
    write_family(set, list, true, out);
    write_family(set, list, false, out);
}

/* Until the host is enrolled itself, it ends nobody's connections but those of the locked out. */
static void write_spared(const struct host_place *place, struct buffer *out)
{
    if (place->state == HOST_ENROLLED)
        write_ranges("spared", place->spared, out);
    else
        buffer_append_text(out, "add element inet hboned spared_ipv4 { 0.0.0.0/0 }\n"
                                "add element inet hboned spared_ipv6 { ::/0 }\n");
    write_ranges("locked", place->locked, out);
}

static bool make_host(const struct config_file *config, const struct host_capture *capture,
                      struct rule_set *rules, struct error *error)
{
    struct buffer script = {0};
    const struct host_place *place = config->host->host;
    struct capture_options options = {.spares_older = place->spared.count > 0};
    if (place->captures_dns && write_dns_port(&config->settings, &script))
        options.dns = TRISTATE_ON;
    bool good = write_template(capture_host_template, &options, rules->mark, &script, error);
    write_ports("inbound_ports", &capture->inbound, &script);
    write_ports("exempt_ports", &capture->exempt, &script);
    write_ranges("mesh", (struct cidr_list){capture->destinations, capture->destination_count},
                 &script);
    if (options.spares_older)
        write_spared(place, &script);
    write_stamp(&script);
    good = good && keep_text(&script, &rules->host, error);
    buffer_free(&script);
    return good;
}

static bool read_host(struct config_file *config, struct rule_set *rules, struct error *error)
{
    struct mesh_change mesh = {0};
    struct settings before = settings;
    settings = config->settings; /* from which the mesh takes its defaults */
    bool good = !config->tree.root || config_file_read_mesh(config, &mesh, error);
    settings = before;
    if (good) {
        good = make_host(config, &config->capture, rules, error);
    } else {
        const struct host_place *place = config->host->host;
        struct host_capture least = {.destinations = mesh.ranges,
                                     .destination_count = mesh.range_count,
                                     .inbound = place->inbound,
                                     .exempt = place->exempt};
        rules->is_partial = make_host(config, &least, rules, &(struct error){0});
    }
    mesh_change_discard(&mesh);
    return good;
}

bool rule_set_add_pod(struct rule_set *rules, const char *path, struct error *error)
{
    char **paths = reallocarray(rules->pod_paths, rules->pod_count + 1, sizeof *paths);
    if (!paths)
        return error_set(error, "out of memory");
    rules->pod_paths = paths;
    if (!(paths[rules->pod_count] = file_absolute(path)))
        return error_set(error, "%s: %s", path, strerror(errno));
    rules->pod_count++;
    return true;
}

bool rule_set_make(struct config_file *config, const struct capture_options *options,
                   struct rule_set *out, struct error *error)
{
    if (!config_file_has_place(config, error))
        return false;
    out->mark = config->settings.packet_mark & CAPTURE_MARK_MASK;
    struct buffer script = {0};
    bool good = write_pod(&config->settings, options, &script, error) &&
                keep_text(&script, &out->pod, error);
    buffer_free(&script);
    for (size_t i = 0; good && i < config->workload_count; i++) {
        const char *path = config->workloads[i].namespace_path;
        good = !path || rule_set_add_pod(out, path, error);
    }
    return good && (!config->host || read_host(config, out, error));
}

void rule_set_free(struct rule_set *rules)
{
    free(rules->host);
    free(rules->pod);
    for (size_t i = 0; i < rules->pod_count; i++)
        free(rules->pod_paths[i]);
    free(rules->pod_paths);
    *rules = (struct rule_set){0};
}
