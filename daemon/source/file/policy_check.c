#include "source/file/policy_check.h"

#include "mesh/authz/policy_json.h"
#include "mesh/identity.h"
#include "mesh/route/route.h"
#include "mesh/words.h"
#include "settings/settings.h"

/* What the file's records have, for policies to refer to. */
enum known {
    KNOWN_NAMESPACES,
    KNOWN_LISTINGS,
    KNOWN_TRUST_DOMAINS,
    KNOWN_WORKLOAD_IPS,
    KNOWN_VIPS,
    KNOWN_POLICIES, /* those checked so far */
    KNOWN_COUNT
};

struct checker {
    bool ours;          /* the dialect */
    bool is_whole;      /* no control plane adds to the file's workloads */
    bool deny;          /* the policy at hand */
    bool other_shapes;  /* a peer's identity need not be of Istio's shape */
    bool is_translated; /* it is, from an object of Istio, whose shape has been checked */
    bool out_of_memory;
    json_t *known[KNOWN_COUNT]; /* sets */
};

/* How a mistake misleads. */
enum slip {
    MATCHES_LESS,
    MATCHES_MORE
};

static void note(struct checker *checker, enum known set, const char *text)
{
    checker->out_of_memory |= json_object_set_new(checker->known[set], text, json_true()) != 0;
}

static bool is_known(const struct checker *checker, enum known set, const char *text)
{
    return json_object_get(checker->known[set], text) != NULL;
}

static void note_record(struct checker *checker, const struct record *record)
{
    if (record->kind == RECORD_WORKLOAD) {
        const struct workload *workload = (const struct workload *)record;
        note(checker, KNOWN_NAMESPACES, workload->labels.namespace);
        note(checker, KNOWN_TRUST_DOMAINS, workload->traits->trust_domain);
        struct identity_parts parts;
        const char *identity = workload->labels.identity;
        checker->other_shapes |=
            identity_parse(identity, strlen(identity), &parts) && !parts.namespace;
        for (size_t i = 0; i < workload->policy_count; i++)
            note(checker, KNOWN_LISTINGS, workload->policies[i].key);
        for (size_t i = 0; i < workload->ip_count; i++) {
            struct cidr host = cidr_of_host(&workload->ips[i]);
            note(checker, KNOWN_WORKLOAD_IPS, cidr_text(&host).text);
        }
    } else if (record->kind == RECORD_SERVICE) {
        const struct service *service = (const struct service *)record;
        for (size_t i = 0; i < service->address_count; i++)
            if (service_address_is_vip(&service->addresses[i]))
                note(checker, KNOWN_VIPS, cidr_text(&service->addresses[i].range).text);
    }
}

static bool lets_more_in(const struct checker *checker, enum slip slip)
{
    return checker->deny == (slip == MATCHES_LESS);
}

static bool is_refused(const struct checker *checker, enum slip slip)
{
    return checker->ours || lets_more_in(checker, slip);
}

static bool is_identity(const char *before, int before_length, const char *text, const char *after,
                        bool other_shapes)
{
    char uri[IDENTITY_MOST_BYTES + 2];
    snprintf(uri, sizeof uri, IDENTITY_SCHEME "%.*s%s%s", before_length, before, text, after);
    struct identity_parts parts;
    return identity_parse(uri, strlen(uri), &parts) && (parts.namespace || other_shapes);
}

/* Whether the text can be the part of a principal that takes the place of model[from..to). A prefix
 * or a suffix may stand for less than all of that. */
static bool can_stand_in(const char *text, enum term_kind kind, size_t from, size_t to,
                         bool other_shapes)
{
    static const char model[] = "x/ns/x/sa/x";
    for (size_t start = from; start <= (kind == TERM_SUFFIX ? to : from); start++)
        for (size_t end = kind == TERM_PREFIX ? from : to; end <= to; end++)
            if (is_identity(model, (int)start, text, model + end, other_shapes))
                return true;
    return false;
}

/* In a mesh of Istio's shape alone, any other is more likely a slip than a stranger's name. */
static bool can_be_principal(const struct checker *checker, const char *text, enum term_kind kind)
{
    return can_stand_in(text, kind, 0, strlen("x/ns/x/sa/x"), checker->other_shapes);
}

/* A namespace or a service account. */
static bool can_be_name(const char *text, enum term_kind kind)
{
    return !strchr(text, '/') && can_stand_in(text, kind, strlen("x/ns/"), strlen("x/ns/x"), false);
}

static void refuse_text(struct json_node node, const char *text, bool is_principal)
{
    const char *why = is_principal
                          ? "a principal is TRUST_DOMAIN/ns/NAMESPACE/sa/ACCOUNT, each of "
                            "letters, digits, '.', '-' and '_', or a workload's \"identity\""
                          : "a name has only letters, digits, '.', '-' and '_'";
    if (strchr(text, '*'))
        why = "'*' is no wildcard here; use Prefix, Suffix or Presence";
    else if (strpbrk(text, " \t\r\n"))
        why = "it has white space in it";
    else if (is_principal && strncmp(text, IDENTITY_SCHEME, strlen(IDENTITY_SCHEME)) == 0)
        why = "write a principal without \"" IDENTITY_SCHEME "\"";
    json_read_fail(node, "\"%.200s\" can match no peer: %s", text, why);
}

/* A handshake admits only these domains. Errs towards true. */
static bool has_accepted_domain(const struct checker *checker, const char *principal)
{
    size_t length = strcspn(principal, "/");
    const char *extra = settings.extra_trust_domains;
    if (settings_federate() || memmem(extra, strlen(extra), principal, length))
        return true;
    json_t *domains = checker->known[KNOWN_TRUST_DOMAINS];
    for (void *at = json_object_iter(domains); at; at = json_object_iter_next(domains, at)) {
        const char *domain = json_object_iter_key(at);
        if (strncmp(domain, principal, length) == 0 && (!principal[length] || !domain[length]))
            return true;
    }
    return false;
}

/* `less` is the slip of the policy if this entry matches nothing. */
static void check_text(const struct checker *checker, struct json_node node,
                       const struct policy_term *entry, bool is_principal, enum slip less)
{
    const char *text = entry->text;
    if (!*text) {
        /* Every text begins and ends with it, and it is the namespace of plaintext. */
        bool matches_nothing = is_principal && entry->kind == TERM_EXACT;
        if (is_refused(checker, matches_nothing ? less : !less))
            json_read_fail(node, "the text is empty; for any identity, write {\"Presence\": []}");
    } else if (is_principal ? !can_be_principal(checker, text, entry->kind)
                            : !can_be_name(text, entry->kind)) {
        if (is_refused(checker, less))
            refuse_text(node, text, is_principal);
    } else if (is_principal && entry->kind != TERM_SUFFIX && checker->is_whole &&
               lets_more_in(checker, less) && !has_accepted_domain(checker, text)) {
        json_read_fail(node,
                       "\"%.200s\" can match no peer: it does not begin with the trust domain of a "
                       "workload, or one of extraTrustDomains",
                       text);
    }
}

static void check_entry(const struct checker *checker, struct json_node node,
                        const struct policy_term *field)
{
    enum slip less = field->negated ? MATCHES_MORE : MATCHES_LESS;
    struct policy_term entry = policy_json_read_entry(node, field->field);
    if (entry.kind < TERM_PRESENCE) {
        check_text(checker, node, &entry, field->field == FIELD_PRINCIPAL, less);
    } else if (entry.kind == TERM_ACCOUNT && is_refused(checker, less)) {
        const char *names[] = {entry.text, entry.account};
        for (size_t i = 0; i < ARRAY_LENGTH(names); i++)
            if (!can_be_name(names[i], TERM_EXACT))
                json_read_fail(node,
                               "\"%.200s\" can match no peer: a name is given whole, in letters, "
                               "digits, '.', '-' and '_'",
                               names[i]);
    } else if (entry.kind == TERM_PORT && lets_more_in(checker, less)) {
        if (entry.port == 0 || route_port_is_illegal(entry.port, settings.socks5_enabled))
            json_read_fail(node, "no connection is delivered to port %u; name the application's",
                           entry.port);
    } else if (field->field == FIELD_DESTINATION_IP && lets_more_in(checker, less)) {
        struct address_text range = cidr_text(&entry.range);
        if (is_known(checker, KNOWN_VIPS, range.text) &&
            !is_known(checker, KNOWN_WORKLOAD_IPS, range.text))
            json_read_fail(node, "%s is a service's address, and a policy sees the workload's",
                           ip_text(&entry.range.ip).text);
    }
}

static void check_match(const struct checker *checker, struct json_node match)
{
    size_t entry_count = 0;
    for (size_t i = 0; i < ARRAY_LENGTH(field_words); i++) {
        struct policy_term field = policy_field_term(i);
        struct json_node entries = json_read_member(&match, field_words[i]);
        bool is_written = json_object_get(match.value, field_words[i]) != NULL; /* null too */
        if (is_written && json_read_length(entries) == 0 && !field.negated &&
            is_refused(checker, MATCHES_MORE))
            json_read_fail(entries, "an empty list could mean nobody or everyone. For nobody, take "
                                    "out the rule; for everyone, this key");
        JSON_READ_ELEMENTS (entry, &entries)
            check_entry(checker, entry, &field);
        entry_count += json_read_length(entries);
    }
    if (entry_count == 0 && !checker->is_translated && is_refused(checker, MATCHES_LESS))
        json_read_fail(match, "a match with no entry matches nobody; the rule for everyone is []");
}

static void check_rules(const struct checker *checker, struct json_node rules)
{
    if (checker->deny && json_read_length(rules) == 0)
        json_read_fail(rules, "a Deny with no rules denies nobody; to deny everyone, write [[]]");
    JSON_READ_ELEMENTS (rule, &rules) {
        JSON_READ_ELEMENTS (clause, &rule) {
            if (json_read_length(clause) == 0 && is_refused(checker, MATCHES_MORE))
                json_read_fail(clause, "an empty clause could mean nobody or everyone. For nobody, "
                                       "take out the rule; for everyone, the clause");
            JSON_READ_ELEMENTS (match, &clause)
                check_match(checker, match);
        }
    }
}

static void check_policy(struct checker *checker, struct json_node node,
                         const struct policy *policy)
{
    const char *key = policy->record.key;
    if (is_known(checker, KNOWN_POLICIES, key))
        json_read_fail(node, "\"%.200s\" is defined twice", key);
    note(checker, KNOWN_POLICIES, key);
    checker->deny = policy->deny;
    check_rules(checker, json_read_member(&node, "rules"));
    if (!checker->is_whole || checker->is_translated || is_known(checker, KNOWN_LISTINGS, key))
        return;
    if (policy->scope == POLICY_SELECTOR)
        json_read_fail(node,
                       "it applies to nothing: no workload has \"%.200s\" in its "
                       "authorizationPolicies",
                       key);
    if (policy->scope == POLICY_NAMESPACE &&
        !is_known(checker, KNOWN_NAMESPACES, policy->namespace))
        json_read_fail(node, "it applies to nothing: no workload has the namespace \"%.200s\"",
                       policy->namespace);
}

void policy_check(const struct json_node *object, enum mesh_dialect dialect,
                  const struct mesh_change *change, struct policy_scrutiny scrutiny)
{
    struct json_node policies = json_read_member(object, "policies");
    if (json_read_length(policies) == 0)
        return;
    struct checker checker = {.ours = dialect == MESH_DIALECT_HBONED,
                              .is_whole = !*settings.xds_address && !scrutiny.is_partial,
                              .other_shapes = settings_federate() || scrutiny.is_partial};
    for (size_t set = 0; set < KNOWN_COUNT; set++)
        checker.known[set] = json_object();
    const struct record_list *records = &change->added;
    for (size_t i = 0; i < records->count; i++)
        note_record(&checker, records->records[i]);

    bool scalars_were_text = object->reader->scalars_are_text;
    object->reader->scalars_are_text = !checker.ours;
    size_t index = 0; /* the records are in the order of the file */
    for (size_t i = 0; i < records->count && !checker.out_of_memory; i++) {
        if (records->records[i]->kind != RECORD_POLICY)
            continue;
        checker.is_translated = index + scrutiny.translated_count >= json_read_length(policies);
        check_policy(&checker, json_read_element(&policies, index++),
                     (const struct policy *)records->records[i]);
    }
    object->reader->scalars_are_text = scalars_were_text;
    if (checker.out_of_memory)
        json_read_fail(policies, "out of memory");
    for (size_t set = 0; set < KNOWN_COUNT; set++)
        json_decref(checker.known[set]);
}
