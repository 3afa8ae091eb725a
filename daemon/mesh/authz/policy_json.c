#include "mesh/authz/policy_json.h"

#include "mesh/words.h"
#include "json/json_text.h"

static struct policy_term read_text_match(struct json_node node)
{
    struct policy_term term = {.kind = TERM_PRESENCE, .text = ""};
    if (json_object_size(node.value) != 1) {
        json_read_fail(node, "expected one of {\"Exact\": TEXT}, {\"Prefix\": TEXT}, "
                             "{\"Suffix\": TEXT} and {\"Presence\": []}");
        return term;
    }
    json_read_keys(node, text_match_words, ARRAY_LENGTH(text_match_words));
    for (enum term_kind kind = TERM_EXACT; kind < TERM_PRESENCE; kind++) {
        if (json_object_get(node.value, text_match_words[kind])) {
            term.kind = (uint8_t)kind;
            term.text = json_read_text(json_read_required(&node, text_match_words[kind]), "");
        }
    }
    /* {"Presence": false} must not pass for its opposite. */
    if (json_read_length(json_read_member(&node, text_match_words[TERM_PRESENCE])) > 0)
        json_read_fail(node, "Presence takes an empty list");
    return term;
}

struct policy_term policy_json_read_entry(struct json_node node, enum policy_field field)
{
    switch (field) {
    case FIELD_SOURCE_IP:
    case FIELD_DESTINATION_IP:
        return (struct policy_term){.kind = TERM_RANGE, .range = json_read_cidr(node)};
    case FIELD_DESTINATION_PORT:
        return (struct policy_term){.kind = TERM_PORT,
                                    .port = (uint16_t)json_read_integer(node, 0, UINT16_MAX, 0)};
    case FIELD_SERVICE_ACCOUNT: {
        JSON_READ_KEYS(node, "namespace", "serviceAccount");
        struct policy_term term = {.kind = TERM_ACCOUNT};
        term.text = json_read_text(json_read_required(&node, "namespace"), "");
        term.account = json_read_text(json_read_required(&node, "serviceAccount"), "");
        return term;
    }
    case FIELD_NAMESPACE:
    case FIELD_PRINCIPAL:
    case FIELD_UNKNOWN:
        break;
    }
    return read_text_match(node);
}

static void read_match(struct json_node match, struct policy_draft *draft)
{
    json_read_keys(match, field_words, ARRAY_LENGTH(field_words));
    size_t match_place = policy_open(draft, (struct policy_term){.kind = TERM_MATCH});
    for (size_t i = 0; i < ARRAY_LENGTH(field_words); i++) {
        struct json_node entries = json_read_member(&match, field_words[i]);
        if (json_read_length(entries) == 0)
            continue;
        struct policy_term field = policy_field_term(i);
        size_t field_place = policy_open(draft, field);
        JSON_READ_ELEMENTS (entry, &entries)
            policy_open(draft, policy_json_read_entry(entry, field.field));
        policy_close(draft, field_place);
    }
    policy_close(draft, match_place);
}

void policy_json_read(struct json_node rules, struct policy_draft *draft)
{
    JSON_READ_ELEMENTS (rule, &rules) {
        size_t rule_place = policy_open(draft, (struct policy_term){.kind = TERM_RULE});
        JSON_READ_ELEMENTS (clause, &rule) {
            size_t clause_place = policy_open(draft, (struct policy_term){.kind = TERM_CLAUSE});
            JSON_READ_ELEMENTS (match, &clause)
                read_match(match, draft);
            policy_close(draft, clause_place);
        }
        policy_close(draft, rule_place);
    }
}

/* istioctl fails on a value of the wrong type, so this keeps to the field's. */
static json_t *write_unreadable(enum policy_field field)
{
    if (field == FIELD_SOURCE_IP || field == FIELD_DESTINATION_IP)
        return json_string("unreadable");
    return field == FIELD_DESTINATION_PORT ? json_null() : json_object();
}

static json_t *write_term(const struct policy_term *term, enum policy_field field);

static json_t *write_children(const struct policy_term *parent)
{
    json_t *list = json_array();
    POLICY_CHILDREN (child, parent)
        json_append(&list, write_term(child, parent->field));
    return list;
}

static json_t *write_match(const struct policy_term *match)
{
    json_t *object = json_object();
    POLICY_CHILDREN (field, match) {
        const char *key = field->field == FIELD_UNKNOWN
                              ? "unreadable"
                              : field_words[2 * field->field + field->negated];
        json_put(&object, key, write_children(field));
    }
    return object;
}

static json_t *write_term(const struct policy_term *term, enum policy_field field)
{
    switch ((enum term_kind)term->kind) {
    case TERM_EXACT:
    case TERM_PREFIX:
    case TERM_SUFFIX:
        return json_pack("{ss}", text_match_words[term->kind], term->text);
    case TERM_PRESENCE:
        return json_pack("{s[]}", text_match_words[term->kind]);
    case TERM_ACCOUNT:
        return json_pack("{ss ss}", "namespace", term->text, "serviceAccount", term->account);
    case TERM_RANGE:
        return json_string(cidr_text(&term->range).text);
    case TERM_PORT:
        return json_integer(term->port);
    case TERM_UNREADABLE:
        return write_unreadable(field);
    case TERM_MATCH:
        return write_match(term);
    case TERM_FIELD:
    case TERM_CLAUSE:
    case TERM_RULE:
        break;
    }
    return write_children(term);
}

json_t *policy_json_write(const struct policy *policy)
{
    return write_children(policy->terms);
}
