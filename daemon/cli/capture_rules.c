#include "cli/capture_rules.h"

#include <ctype.h>
#include <net/if.h>
#include <string.h>

enum {
    MARK_MASK = 0xfff
};

extern const char capture_template[], capture_host_template[];
__asm__(".pushsection .rodata\n"
        "capture_template: .incbin \"config/capture.nft\"\n"
        ".byte 0\n"
        "capture_host_template: .incbin \"config/capture-host.nft\"\n"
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
        {" # if dns", options->dns},
        {" # if inbound", options->inbound},
        {" # if probes", options->probes},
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

static bool write_template(const char *template, const struct capture_options *options,
                           struct buffer *out, struct error *error)
{
    /* With no mark, the rules would take every packet for the proxy's own and capture nothing. */
    uint32_t mark = options->mark & MARK_MASK;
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
    return true;
}

bool capture_rules_write(const struct capture_options *options, struct buffer *out,
                         struct error *error)
{
    buffer_printf(out, "define dns_port = %u\n", options->dns_port);
    if (!write_template(capture_template, options, out, error))
        return false;
    for (size_t i = 0; i < options->interface_count; i++) {
        const char *name = options->interfaces[i];
        if (!is_interface_name(name))
            return error_set(error,
                             "\"%s\" is not an interface name of 1 to %d letters, digits, '-', '_' "
                             "and '.'",
                             name, IF_NAMESIZE - 1);
        buffer_printf(out, "add element inet hboned virtual_interfaces { \"%s\" }\n", name);
    }
    return !out->failed || error_set(error, "out of memory");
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
static void write_destinations(const struct host_capture *capture, bool v4, struct buffer *out)
{
    size_t written = 0;
    for (size_t i = 0; i < capture->destination_count; i++) {
        const struct cidr *range = &capture->destinations[i];
        if (ip_is_v4(&range->ip) != v4)
            continue;
        if (written++ == 0)
            buffer_printf(out, "add element inet hboned mesh_ipv%c {\n", v4 ? '4' : '6');
        buffer_printf(out, "\t%s,\n", cidr_text(range).text);
    }
    if (written > 0)
        buffer_append_text(out, "}\n");
}

bool capture_rules_write_host(uint32_t mark, const struct host_capture *capture, struct buffer *out,
                              struct error *error)
{
    if (!write_template(capture_host_template, &(struct capture_options){.mark = mark}, out, error))
        return false;
    write_ports("inbound_ports", &capture->inbound, out);
    write_ports("exempt_ports", &capture->exempt, out);
    write_destinations(capture, true, out);
    write_destinations(capture, false, out);
    return !out->failed || error_set(error, "out of memory");
}
