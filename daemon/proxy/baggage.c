#include "proxy/baggage.h"

#include "base/buffer.h"
#include "base/dice.h"

static const char *const type_keys[] = {
    [WORKLOAD_DEPLOYMENT] = "k8s.deployment.name",
    [WORKLOAD_CRONJOB] = "k8s.cronjob.name",
    [WORKLOAD_POD] = "k8s.pod.name",
    [WORKLOAD_JOB] = "k8s.job.name",
};

/* In sending order. The key that is NULL depends on the workload's type. */
static const struct {
    const char *key;
    size_t offset;
} members[] = {
    {"k8s.cluster.name", offsetof(struct workload_labels, cluster)},
    {"k8s.namespace.name", offsetof(struct workload_labels, namespace)},
    {NULL, offsetof(struct workload_labels, workload_name)},
    {"service.name", offsetof(struct workload_labels, canonical_name)},
    {"service.version", offsetof(struct workload_labels, canonical_revision)},
    {"cloud.region", offsetof(struct workload_labels, region)},
    {"cloud.availability_zone", offsetof(struct workload_labels, zone)},
};

/* Readers unescape nothing, so a value that could add a member or spoil the header is left out. */
static bool is_plain(const char *value)
{
    size_t length = 0;
    while (value[length] > ' ' && value[length] <= '~' && !strchr(",;=\"", value[length]))
        length++;
    return length > 0 && length < HOSTNAME_SIZE && value[length] == '\0';
}

char *baggage_format(const struct workload_labels *labels)
{
    struct buffer text = {0};
    buffer_extend(&text, 0);
    for (size_t i = 0; i < ARRAY_LENGTH(members); i++) {
        const char *value = *(const char *const *)((const char *)labels + members[i].offset);
        if (is_plain(value))
            buffer_printf(&text, "%s%s=%s", text.length ? "," : "",
                          members[i].key ? members[i].key : type_keys[labels->type], value);
    }
    if (text.failed)
        buffer_free(&text);
    return (char *)text.data;
}

static void take_member(struct workload_labels *labels, const char *key, const char *value)
{
    for (size_t i = 0; i < ARRAY_LENGTH(members); i++)
        if (members[i].key && strcmp(key, members[i].key) == 0)
            *(const char **)((char *)labels + members[i].offset) = value;
    for (size_t type = 0; type < ARRAY_LENGTH(type_keys); type++) {
        if (strcmp(key, type_keys[type]) == 0) {
            labels->workload_name = value;
            labels->type = (enum workload_type)type;
        }
    }
}

const struct workload *baggage_parse(const char *baggage, const char *identity)
{
    struct workload_labels labels = {.identity = identity};
    char *copy = strdup(baggage);
    if (!copy)
        return NULL;
    for (char *rest = copy, *member = NULL; (member = strsep(&rest, ","));) {
        const char *key = strsep(&member, "=");
        const char *value = strsep(&member, "=");
        if (value && value[0])
            take_member(&labels, key, value);
    }
    const struct workload *workload = workload_from_labels(&labels);
    free(copy);
    return workload;
}

void forwarded_format(char out[FORWARDED_SIZE], const struct address *client, const char *host)
{
    char *end = stpcpy(stpcpy(stpcpy(out, "for=\""), address_text(client).text), "\"");
    if (host && is_plain(host))
        stpcpy(stpcpy(end, ";host="), host);
}

/* `key` ends in its equals sign. */
static bool find_parameter(const char *forwarded, const char *key, char out[HOSTNAME_SIZE])
{
    while (strncasecmp(forwarded, key, strlen(key)) != 0) {
        forwarded += strcspn(forwarded, ";,");
        if (*forwarded == '\0')
            return false;
        forwarded += strspn(forwarded, ";, ");
    }
    forwarded += strlen(key);
    forwarded += *forwarded == '"';
    size_t length = strcspn(forwarded, "\";,");
    if (length == 0 || length >= HOSTNAME_SIZE)
        return false;
    *(char *)mempcpy(out, forwarded, length) = '\0';
    return true;
}

bool forwarded_parse_host(const char *forwarded, char out[HOSTNAME_SIZE])
{
    return find_parameter(forwarded, "host=", out);
}

bool forwarded_parse_client(const char *forwarded, struct address *out)
{
    char text[HOSTNAME_SIZE];
    return find_parameter(forwarded, "for=", text) && address_parse(text, out);
}

void traceparent_format(char out[TRACEPARENT_SIZE], uint64_t dice)
{
    static const char pattern[TRACEPARENT_SIZE] =
        "00-xxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxx-xxxxxxxxxxxxxxxx-00";
    uint64_t bits = 0;
    for (size_t i = 0, digits = 0; i < sizeof pattern; i++) {
        out[i] = pattern[i];
        if (pattern[i] != 'x')
            continue;
        bits = digits++ % 16 == 0 ? dice_next(&dice) : bits >> 4;
        out[i] = "0123456789abcdef"[bits % 16];
    }
}
