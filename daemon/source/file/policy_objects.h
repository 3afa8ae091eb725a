/* Turns the objects of Istio in a tree into its "policies", and resolves their selectors into each
 * workload's "authorizationPolicies". No label outlives this. */
#pragma once

#include "source/file/config_tree.h"

enum {
    POLICY_MOST_OBJECTS = 4096
};

enum workload_knowledge {
    WORKLOADS_WHOLE,  /* the tree has all that there are */
    WORKLOADS_SOME,   /* for the tools: a policy may well be for others */
    WORKLOADS_ISTIOD, /* they come without labels, and later */
};

/* Gives the label "app" to each of the tree's workloads so far that has none. */
void policy_objects_label(struct config_tree *tree, const struct json_node *root);
/* Faults and notes go to the root's reader. */
void policy_objects_expand(struct config_tree *tree, const struct json_node *root,
                           enum workload_knowledge knowledge);
