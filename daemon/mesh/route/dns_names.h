/* Which names the DNS proxy answers itself, and with what. A pure function of the mesh. */
#pragma once

#include "mesh/mesh.h"

enum {
    DNS_NAMES_MOST_ADDRESSES = 1024, /* a larger headless service gives a random sample */
    DNS_NAMES_SIZE = 256,
};

struct dns_names_query {
    const struct workload *client;
    const char *name; /* in any letter case, with or without the final dot */
    bool v4;          /* A, or else AAAA */
    uint64_t dice;    /* seeds the shuffle */
    /* Search domains, without final dots. NULL means those of a pod in the client's namespace. */
    const char *const *search_domains;
    size_t search_domain_count;
};

struct dns_names_answer {
    /* If not "", the answer is a CNAME to this name, which owns the addresses. It is the start of
     * the name as it was asked, and has no final dot. */
    char alias[DNS_NAMES_SIZE];
    struct ip addresses[DNS_NAMES_MOST_ADDRESSES]; /* shuffled */
    size_t count;                                  /* 0 is an empty NOERROR */
};

/* False if the name is not the mesh's, so that the query goes upstream. */
bool dns_names_find(const struct mesh *mesh, const struct dns_names_query *query,
                    struct dns_names_answer *answer);
