#include "mesh/authz/policy_index.h"

enum {
    MOST_UNINDEXED = 8
};

static struct text text_of(const char *text)
{
    return (struct text){text, text ? strlen(text) : 0};
}

static bool text_matches(struct text value, enum term_kind kind, const char *pattern)
{
    if (!value.bytes)
        return false;
    if (kind == TERM_PRESENCE)
        return value.length > 0;
    size_t length = strlen(pattern);
    if (length > value.length || (kind == TERM_EXACT && length != value.length))
        return false;
    size_t start = kind == TERM_SUFFIX ? value.length - length : 0;
    return memcmp(value.bytes + start, pattern, length) == 0;
}

static bool entry_matches(const struct policy_term *entry, const struct policy_probe *probe)
{
    if (entry->kind != probe->kind)
        return false;
    switch (probe->kind) {
    case TERM_RANGE:
        return cidr_contains(&entry->range, probe->ip);
    case TERM_PORT:
        return entry->port == probe->port;
    case TERM_ACCOUNT:
        return text_matches(probe->account, TERM_EXACT, entry->account) &&
               text_matches(probe->text, TERM_EXACT, entry->text);
    case TERM_UNREADABLE:
        return true;
    default:
        return text_matches(probe->text, probe->kind, entry->text);
    }
}

/* The least value that the entry matches. `*ip` is room for its address. */
static struct policy_probe probe_of(const struct policy_term *entry, struct ip *ip)
{
    struct policy_probe probe = {.kind = entry->kind, .ip = ip};
    if (entry->kind == TERM_RANGE) {
        *ip = cidr_first(&entry->range);
    } else if (entry->kind == TERM_PORT) {
        probe.port = entry->port;
    } else if (entry->kind <= TERM_ACCOUNT) {
        probe.text = text_of(entry->text);
        probe.account = text_of(entry->account);
    }
    return probe;
}

static int compare_numbers(size_t a, size_t b)
{
    return (a > b) - (a < b);
}

static int compare_texts(struct text a, struct text b, bool backwards)
{
    int order = 0;
    for (size_t i = 0; order == 0 && i < MIN(a.length, b.length); i++)
        order = compare_numbers((uint8_t)a.bytes[backwards ? a.length - 1 - i : i],
                                (uint8_t)b.bytes[backwards ? b.length - 1 - i : i]);
    return order ? order : compare_numbers(a.length, b.length);
}

static int compare(const struct policy_term *entry, const struct policy_probe *probe)
{
    if (entry->kind != probe->kind)
        return compare_numbers(entry->kind, probe->kind);
    struct ip ip;
    struct policy_probe own = probe_of(entry, &ip);
    int order = 0;
    switch (probe->kind) {
    case TERM_RANGE: /* the families apart, since a range of IPv6 may span the mapped addresses */
        order = compare_numbers(ip_is_v4(&ip), ip_is_v4(probe->ip));
        return order ? order : memcmp(&ip, probe->ip, sizeof ip);
    case TERM_PORT:
        return compare_numbers(own.port, probe->port);
    case TERM_ACCOUNT:
        order = compare_texts(own.account, probe->account, false);
        return order ? order : compare_texts(own.text, probe->text, false);
    case TERM_PRESENCE:
    case TERM_UNREADABLE:
        return 0;
    default:
        return compare_texts(own.text, probe->text, probe->kind == TERM_SUFFIX);
    }
}

/* Of two ranges that begin alike, the wider comes first. */
static int compare_places(const void *first, const void *second, void *field)
{
    const struct policy_term *a = (const struct policy_term *)field + *(const uint32_t *)first;
    const struct policy_term *b = (const struct policy_term *)field + *(const uint32_t *)second;
    struct ip ip;
    struct policy_probe probe = probe_of(b, &ip);
    int order = compare(a, &probe);
    return order || a->kind != TERM_RANGE ? order
                                          : compare_numbers(a->range.length, b->range.length);
}

bool policy_index_make(struct policy_term *field)
{
    POLICY_CHILDREN (entry, field)
        field->kinds |= 1U << entry->kind;
    uint32_t count = field->span - 1;
    if (count <= MOST_UNINDEXED)
        return true;
    uint32_t *places = calloc(count, sizeof *places);
    if (!places)
        return false;
    for (uint32_t i = 0; i < count; i++)
        places[i] = i + 1;
    qsort_r(places, count, sizeof *places, compare_places, field);
    uint32_t kept = 1;
    for (uint32_t i = 1; i < count; i++) {
        struct ip ip;
        struct policy_probe probe = probe_of(field + places[i], &ip);
        if (!entry_matches(field + places[kept - 1], &probe))
            places[kept++] = places[i];
    }
    field->index = places;
    field->index_length = kept;
    return true;
}

bool policy_field_has(const struct policy_term *field, const struct policy_probe *probe)
{
    if (!(field->kinds & 1U << probe->kind))
        return false;
    if (!field->index) {
        POLICY_CHILDREN (entry, field) {
            if (entry_matches(entry, probe))
                return true;
        }
        return false;
    }
    size_t low = 0; /* those before it do not sort after the probe */
    for (size_t high = field->index_length; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (compare(field + field->index[middle], probe) <= 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low > 0 && entry_matches(field + field->index[low - 1], probe);
}
