#include "cli/policy/suggestion.h"

#include "base/buffer.h"
#include "json/json_text.h"

#include <ctype.h>

/* A policy here is {"namespace", "name", "labels" or "service", "guess", "callers"}, and each of
 * its callers, by principal, {"ports", "remark"}. Ports are a set of five digits each, which sorts
 * them. */

/* Consumes `fresh`. NULL when out of memory. */
static json_t *find_or_add(json_t *map, const char *key, json_t *fresh)
{
    if (json_object_get(map, key))
        json_decref(fresh);
    else
        json_object_set_new(map, key, fresh);
    return json_object_get(map, key);
}

static json_t *find_policy(struct suggestion *suggestion, const char *namespace, const char *name,
                           json_t *labels)
{
    if (!suggestion->policies)
        suggestion->policies = json_object();
    struct buffer key = {0};
    buffer_printf(&key, "%s\n%s\n", namespace, name);
    if (labels)
        json_text_append(&key, labels, JSON_SORT_KEYS);
    json_t *policy = key.failed ? NULL
                                : find_or_add(suggestion->policies, (const char *)key.data,
                                              json_pack("{ss ss sO* s{}}", "namespace", namespace,
                                                        "name", name, "labels", labels, "callers"));
    buffer_free(&key);
    suggestion->failed |= !policy;
    return policy;
}

void suggestion_allow(struct suggestion *suggestion, const struct suggestion_target *target,
                      const char *principal, uint16_t port, const char *remark)
{
    char name[128];
    snprintf(name, sizeof name, "allow-%s%s", target->name, target->labels ? "" : "-at-waypoint");
    for (char *at = name; *at; at++)
        *at = isalnum((unsigned char)*at) ? (char)tolower((unsigned char)*at) : '-';
    json_t *policy = find_policy(suggestion, target->namespace, name, target->labels);
    json_t *caller =
        find_or_add(json_object_get(policy, "callers"), principal, json_pack("{s{}}", "ports"));
    char digits[sizeof "65535"];
    snprintf(digits, sizeof digits, "%05u", port);
    suggestion->failed |=
        json_object_set_new(json_object_get(caller, "ports"), digits, json_true()) != 0 ||
        (*remark && json_object_set_new(caller, "remark", json_text(remark)) != 0) ||
        (target->is_guess && json_object_set_new(policy, "guess", json_true()) != 0) ||
        (!target->labels && json_object_set_new(policy, "service", json_text(target->name)) != 0);
}

void suggestion_close(struct suggestion *suggestion, const char *namespace)
{
    find_policy(suggestion, namespace, "default-deny", NULL);
}

static int compare_texts(const void *one, const void *other)
{
    return strcmp(*(const char *const *)one, *(const char *const *)other);
}

/* The keys of the map in order, and then NULL; from malloc. */
static const char **sorted_keys(json_t *map)
{
    const char **keys = map ? calloc(json_object_size(map) + 1, sizeof *keys) : NULL;
    size_t count = 0;
    for (void *at = json_object_iter(map); keys && at; at = json_object_iter_next(map, at))
        keys[count++] = json_object_iter_key(at);
    if (keys)
        qsort(keys, count, sizeof *keys, compare_texts);
    return keys;
}

/* JSON's strings are YAML's too, and in quotes no name can pass for a number, a switch or syntax.
 */
static bool print_quoted(const char *before, const char *text, const char *after)
{
    json_t *string = json_text(text);
    fputs(before, stdout);
    bool good = json_dumpf(string, stdout, JSON_ENCODE_ANY | JSON_ENSURE_ASCII) == 0;
    fputs(after, stdout);
    json_decref(string);
    return good;
}

/* The callers' principals, in order, under the text of each list of ports. */
static json_t *group_by_ports(json_t *callers)
{
    const char **principals = sorted_keys(callers);
    json_t *groups = principals ? json_object() : NULL;
    for (const char **principal = principals; groups && *principal; principal++) {
        const char **ports =
            sorted_keys(json_object_get(json_object_get(callers, *principal), "ports"));
        struct buffer text = {.failed = !ports};
        for (const char **port = ports; ports && *port; port++)
            buffer_printf(&text, "%s\"%s\"", port > ports ? ", " : "",
                          *port + MIN(strspn(*port, "0"), 4));
        if (text.failed ||
            json_array_append_new(find_or_add(groups, (const char *)text.data, json_array()),
                                  json_string(*principal)) != 0) {
            json_decref(groups);
            groups = NULL;
        }
        buffer_free(&text);
        free(ports);
    }
    free(principals);
    return groups;
}

static bool print_rules(json_t *callers)
{
    json_t *groups = group_by_ports(callers);
    bool good = groups != NULL;
    puts("  action: ALLOW\n  rules:");
    const char *ports;
    json_t *principals;
    json_object_foreach (groups, ports, principals) {
        puts("  - from:\n    - source:\n        principals:");
        for (size_t i = 0; i < json_array_size(principals); i++) {
            const char *principal = json_string_value(json_array_get(principals, i));
            const char *remark =
                json_string_value(json_object_get(json_object_get(callers, principal), "remark"));
            good &= print_quoted("        - ", principal, remark ? " # " : "");
            puts(remark ?: "");
        }
        printf("    to:\n    - operation:\n        ports: [%s]\n", ports);
    }
    json_decref(groups);
    return good;
}

static bool print_spec(json_t *policy)
{
    json_t *labels = json_object_get(policy, "labels");
    const char *service = json_string_value(json_object_get(policy, "service"));
    if (!labels && !service)
        return puts("spec: {} # allows nothing, so only the other policies let anyone in") >= 0;
    puts("spec:");
    bool good = true;
    if (service) {
        good = print_quoted(
            "  targetRefs:\n  - group: \"\"\n    kind: Service\n    name: ", service, "\n");
    } else {
        printf("  selector:\n    matchLabels:%s\n",
               json_object_get(policy, "guess") ? " # guessed from the workload's name" : "");
        const char **keys = sorted_keys(labels);
        good = keys != NULL;
        for (const char **key = keys; good && *key; key++)
            good = print_quoted("      ", *key, ": ") &&
                   print_quoted("", json_string_value(json_object_get(labels, *key)), "\n");
        free(keys);
    }
    return good && print_rules(json_object_get(policy, "callers"));
}

bool suggestion_print(const struct suggestion *suggestion, bool dry_run)
{
    if (suggestion->failed || !suggestion->policies)
        return !suggestion->failed;
    const char **keys = sorted_keys(suggestion->policies);
    json_t *taken = json_object(); /* names: two selectors can come to the same one */
    bool good = keys && taken;
    for (const char **key = keys; good && *key; key++) {
        json_t *policy = json_object_get(suggestion->policies, *key);
        const char *namespace = json_string_value(json_object_get(policy, "namespace"));
        const char *wanted = json_string_value(json_object_get(policy, "name"));
        char full[256];
        snprintf(full, sizeof full, "%s/%s", namespace, wanted);
        for (unsigned number = 2; json_object_get(taken, full); number++)
            snprintf(full, sizeof full, "%s/%s.%u", namespace, wanted, number);
        puts("---\napiVersion: security.istio.io/v1\nkind: AuthorizationPolicy\nmetadata:");
        good = json_object_set_new(taken, full, json_true()) == 0 &&
               print_quoted("  name: ", full + strlen(namespace) + 1, "\n") &&
               print_quoted("  namespace: ", namespace, "\n");
        if (dry_run)
            puts("  annotations:\n    istio.io/dry-run: \"true\"");
        good = good && print_spec(policy);
    }
    json_decref(taken);
    free(keys);
    return good;
}

void suggestion_free(struct suggestion *suggestion)
{
    json_decref(suggestion->policies);
    *suggestion = (struct suggestion){0};
}
