/* A configuration's files as one tree. A folder stands for its *.yaml, *.yml and *.json, in the
 * order of their names. Each document is a part of the tree, or an object of Kubernetes. */
#pragma once

#include "json/json_files.h"

#include <openssl/sha.h>

enum {
    CONFIG_MOST_BYTES = 64 * MIB, /* of all the files together */
    CONFIG_MOST_FILES = 1024,
};

/* Starts zeroed. Free it whatever the results. */
struct config_tree {
    struct json_files files;
    json_t *root;      /* its lists and maps are its own, and may be added to */
    json_t *objects;   /* the documents that have a "kind" */
    json_t *replaced;  /* what has left `root`, and is kept for the places of faults */
    bool is_for_tools; /* the caller's to set: they ask for labels even where no policy does */
    size_t file_count;
    size_t bytes;
    SHA256_CTX digest; /* of what was read */
    bool is_folder;    /* the last path was */
};

/* Reads a file or a folder. The first `path` names the whole in messages, and must last. */
bool config_tree_add(struct config_tree *tree, const char *path, struct error *error);
/* After the last of those: makes `root` and `objects`. */
bool config_tree_merge(struct config_tree *tree, struct error *error);
void config_tree_free(struct config_tree *tree);

/* Begins to read `root`. */
struct json_node config_tree_read(struct config_tree *tree, struct json_reader *reader,
                                  struct error *error);
/* Appends to a list of `root`, and consumes `entry`. Faults in it are laid at `original`, which
 * also gets a lack of memory. */
void config_tree_append(struct config_tree *tree, const char *key, json_t *entry,
                        struct json_node original);
/* The namespace of whatever names none. */
const char *config_tree_namespace(const struct json_node *root);
