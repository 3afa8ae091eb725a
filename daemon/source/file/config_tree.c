#include "source/file/config_tree.h"

#include "base/arena.h"
#include "base/file.h"
#include "mesh/identity.h"

#include <dirent.h>
#include <sys/stat.h>

/* How the documents' values for one key make the tree's. */
enum merging {
    MERGE_LIST,
    MERGE_MAP,
    MERGE_NAMESPACE, /* one name, on which all agree */
};

#define CONFIG_KEYS(KEY)                                                                           \
    KEY("settings", MERGE_MAP)                                                                     \
    KEY("trustRoots", MERGE_LIST)                                                                  \
    KEY("meshRanges", MERGE_LIST)                                                                  \
    KEY("workloads", MERGE_LIST)                                                                   \
    KEY("services", MERGE_LIST)                                                                    \
    KEY("policies", MERGE_LIST)                                                                    \
    KEY("localWorkloads", MERGE_LIST)                                                              \
    KEY("nodeMetadata", MERGE_MAP)                                                                 \
    KEY("hosts", MERGE_MAP)                                                                        \
    KEY("hostDefaults", MERGE_MAP)                                                                 \
    KEY("tests", MERGE_LIST)                                                                       \
    KEY("namespace", MERGE_NAMESPACE)                                                              \
    KEY("rootNamespace", MERGE_NAMESPACE)
#define KEY_NAME(name, merging) name,
#define KEY_MERGING(name, merging) merging,

static const char *const keys[] = {CONFIG_KEYS(KEY_NAME) "$schema"};
static const enum merging mergings[] = {CONFIG_KEYS(KEY_MERGING)};

static bool add_file(struct config_tree *tree, const char *path, bool is_member,
                     struct error *error)
{
    struct buffer text = {0};
    if (!file_read(path, CONFIG_MOST_BYTES, &text, error))
        return false;
    tree->bytes += text.length;
    if (is_member)
        SHA256_Update(&tree->digest, basename(path), strlen(basename(path)) + 1);
    SHA256_Update(&tree->digest, text.data, text.length);
    bool good;
    if (++tree->file_count > CONFIG_MOST_FILES || tree->bytes > CONFIG_MOST_BYTES)
        good = error_set(error, "%s: past the limit of %d files, or of %d MiB for all together",
                         path, CONFIG_MOST_FILES, (int)(CONFIG_MOST_BYTES / MIB));
    else
        good = json_files_parse(&tree->files, path, &text, error);
    /* What a failed template or a full disk has emptied may have held a policy. */
    if (good && text.length == 0)
        good = error_set(error, "%s: it is empty. If that is meant, put a comment in it", path);
    buffer_free(&text);
    return good;
}

/* Editors and Kubernetes keep files of their own under names that begin with a dot. */
static int is_part(const struct dirent *entry)
{
    const char *ending = strrchr(entry->d_name, '.');
    return ending && entry->d_name[0] != '.' &&
           (strcasecmp(ending, ".yaml") == 0 || strcasecmp(ending, ".yml") == 0 ||
            strcasecmp(ending, ".json") == 0);
}

static bool add_folder(struct config_tree *tree, const char *path, struct error *error)
{
    struct dirent **entries;
    int count = scandir(path, &entries, is_part, alphasort);
    if (count < 0)
        return error_set(error, "%s: %s", path, strerror(errno));
    bool good = count > 0 || error_set(error, "%s: no *.yaml, *.yml or *.json is in it", path);
    struct arena arena = {.is_scratch = true};
    for (int i = 0; i < count; i++) {
        const char *member = arena_printf(
            &arena, "%s%s%s", path, path[strlen(path) - 1] == '/' ? "" : "/", entries[i]->d_name);
        good = good && (arena.failed ? error_set(error, "out of memory")
                                     : add_file(tree, member, true, error));
        free(entries[i]);
    }
    free(entries);
    arena_free(&arena);
    return good;
}

bool config_tree_add(struct config_tree *tree, const char *path, struct error *error)
{
    if (!tree->files.title) {
        tree->files.title = path;
        SHA256_Init(&tree->digest);
    }
    struct stat status;
    tree->is_folder = stat(path, &status) == 0 && S_ISDIR(status.st_mode);
    return tree->is_folder ? add_folder(tree, path, error) : add_file(tree, path, false, error);
}

/* The tree's own list or map for the key, or NULL when out of memory. */
static json_t *collection_of(struct config_tree *tree, const char *key, bool is_list,
                             const json_t *original)
{
    if (!json_object_get(tree->root, key))
        json_object_set_new(
            tree->root, key,
            json_files_derive(&tree->files, is_list ? json_array() : json_object(), original));
    return json_object_get(tree->root, key);
}

static void add_object(struct config_tree *tree, struct json_node object)
{
    const char *kind = json_read_text(json_read_required(&object, "kind"), "");
    struct json_node items = json_read_member(&object, "items");
    size_t length = strlen(kind);
    for (size_t i = 0; i < ARRAY_LENGTH(mergings); i++)
        if (json_object_get(object.value, keys[i]) && json_object_get(object.value, "spec") &&
            strcmp(keys[i], "namespace") != 0)
            json_read_fail(json_read_member(&object, keys[i]),
                           "it is no part of the %.60s; put a line with --- between the two", kind);
    /* As `kubectl get -o yaml` prints several. */
    if (items.value && length >= strlen("List") &&
        strcmp(kind + length - strlen("List"), "List") == 0)
        JSON_READ_ELEMENTS (item, &items)
            add_object(tree, item);
    else if (json_array_append(tree->objects, object.value) != 0)
        json_read_fail(object, "out of memory");
}

static bool is_object(const json_t *document)
{
    return json_object_get(document, "kind") || json_object_get(document, "apiVersion");
}

static void merge_list(struct config_tree *tree, struct json_node list)
{
    json_t *merged = collection_of(tree, list.key, true, list.value);
    JSON_READ_ELEMENTS (element, &list) {
        if (strcmp(list.key, "policies") == 0 && is_object(element.value))
            add_object(tree, element);
        else if (json_array_append(merged, element.value) != 0)
            json_read_fail(element, "out of memory");
    }
}

static void merge_value(json_t *into, struct json_node node)
{
    json_t *value = node.value ?: json_null();
    json_t *earlier = json_object_get(into, node.key);
    if (earlier && !json_equal(earlier, value))
        json_read_fail(node, "an earlier file or document gives this another value");
    else if (!earlier && json_object_set(into, node.key, value) != 0)
        json_read_fail(node, "out of memory");
}

static void check_namespace(struct json_node node)
{
    struct error identity;
    const char *name = json_read_text(node, "");
    error_set(&identity, IDENTITY_SCHEME "a/ns/%s/sa/a", name);
    struct identity_parts parts;
    if (!identity_parse(identity.text, strlen(identity.text), &parts) || !parts.namespace)
        json_read_fail(node, "\"%.100s\" is not a name of letters, digits, '.', '-' and '_'", name);
}

static void merge_part(struct config_tree *tree, struct json_node part)
{
    json_read_keys(part, keys, ARRAY_LENGTH(keys));
    for (size_t i = 0; i < ARRAY_LENGTH(mergings); i++) {
        struct json_node node = json_read_member(&part, keys[i]);
        if (!node.value)
            continue;
        if (mergings[i] == MERGE_LIST) {
            merge_list(tree, node);
        } else if (mergings[i] == MERGE_NAMESPACE) {
            check_namespace(node);
            merge_value(tree->root, node);
        } else {
            json_t *merged = collection_of(tree, keys[i], false, node.value);
            JSON_READ_MEMBERS (member, &node)
                merge_value(merged, member);
        }
    }
}

bool config_tree_merge(struct config_tree *tree, struct error *error)
{
    tree->root = json_object();
    tree->objects = json_array();
    tree->replaced = json_array();
    if (!tree->root || !tree->objects || !tree->replaced)
        return error_set(error, "out of memory");
    bool has_any = false;
    for (size_t i = 0; i < json_array_size(tree->files.documents); i++) {
        struct json_reader reader;
        struct json_node document =
            json_files_read(&tree->files, &reader, json_array_get(tree->files.documents, i), error);
        has_any |= document.value != NULL;
        (is_object(document.value) ? add_object : merge_part)(tree, document);
        if (!json_reader_end(&reader))
            return false;
    }
    return has_any || error_set(error,
                                "%s: it is empty. If there is nothing to load, say so with "
                                "\"workloads: []\"",
                                tree->files.title);
}

void config_tree_free(struct config_tree *tree)
{
    json_decref(tree->root);
    json_decref(tree->objects);
    json_decref(tree->replaced);
    json_files_free(&tree->files);
    *tree = (struct config_tree){0};
}

struct json_node config_tree_read(struct config_tree *tree, struct json_reader *reader,
                                  struct error *error)
{
    return json_files_read(&tree->files, reader, tree->root, error);
}

void config_tree_append(struct config_tree *tree, const char *key, json_t *entry,
                        struct json_node original)
{
    if (entry != original.value)
        json_files_derive(&tree->files, entry, original.value);
    if (json_array_append_new(collection_of(tree, key, true, NULL), entry) != 0)
        json_read_fail(original, "out of memory");
}

const char *config_tree_namespace(const struct json_node *root)
{
    return json_read_text(json_read_member(root, "namespace"), "default");
}
