/* The certificates of local pods, by key: an identity, or whatever a pod names instead. */
#pragma once

#include "base/arena.h"
#include "base/error.h"
#include "identity/credential.h"

enum {
    /* How long a source may take over one fetch. A loaded istiod, or the CA behind it, can need
     * many seconds. */
    CERT_FETCH_MOST_MS = 120000
};

enum cert_state {
    CERT_AVAILABLE,
    CERT_PENDING,     /* a first fetch is under way; ask again when the observer runs */
    CERT_UNAVAILABLE, /* unknown, expired, or the fetch failed */
};

/* From any thread. CERT_AVAILABLE gives a reference in `out`; otherwise `error` says why not. A
 * miss asks the source, if there is one that can fetch. */
enum cert_state cert_store_get(const char *key, int64_t wall_ms, const struct credential **out,
                               struct error *error);
/* A reference to what the store has for `key`, expired or not, or NULL. Asks no source. */
const struct credential *cert_store_peek(const char *key);
/* Whether its issuer has taken the certificate back. From any thread. */
bool cert_store_is_withdrawn(const char *key);
/* Grows whenever a credential or the node's bundles change. From any thread. */
uint64_t cert_store_generation(void);

/* Any callback may be NULL. */
struct cert_observer {
    /* On the control thread, after a certificate or the revocation lists change. */
    void (*on_change)(void);
    /* Just before that, for the carrier's copy: what has changed. `text` is the new lists, or NULL
     * if they were inherited. */
    void (*on_entry)(const char *key);
    void (*on_bundles)(void);
    void (*on_revocations)(const struct pem_text *text);
    /* For the one source that fetches: on the asking thread, unlocked, when a connection begins to
     * wait for `key`, once for each spell of CERT_PENDING. False if it cannot take the request. */
    bool (*on_demand)(const char *key);
    SLIST_ENTRY(cert_observer) listed;
};
/* Before any pod is served. `observer` stays the caller's, for good. */
void cert_store_observe(struct cert_observer *observer);

/* Writing, from the control thread. Keys are copied. */

/* Takes its own reference. False when out of memory, which only a new key can cause. */
bool cert_store_put(const char *key, const struct credential *credential);
/* An unknown key is harmless. */
void cert_store_remove(const char *key);
/* Marks an unknown key as being fetched. False when out of memory. */
bool cert_store_set_pending(const char *key);
/* Records why a fetch for a known key failed, and what to do about it (constant text). A credential
 * that it has stays in use. */
void cert_store_set_failed(const char *key, const char *cause, const char *cure);
/* The same, but the credential is dropped, and the tunnels that rest on it are to end. */
void cert_store_withdraw(const char *key, const char *cause, const char *cure);
/* Exchanges the node's bundles with `bundles`. */
void cert_store_swap_bundles(struct bundles *bundles);

/* Replaces the revocation lists with those in `text`: one in DER, or any number in PEM. Blank text
 * revokes nothing. On failure the old lists stay. */
bool cert_store_set_revocations(const struct pem_text *text, struct error *error);

/* As revocation_restore. */
bool cert_store_inherit_revocations(const ProtobufCBinaryData *files, size_t count,
                                    struct error *error);

/* All that the store knows of a key, so that another store can be made the same. */
struct cert_entry {
    const struct credential *credential;
    bool failed; /* the last fetch did */
    bool withdrawn;
    const char *cure;
    const char *cause;
};
/* False if the key is unknown. `out` borrows from the store, until that is next written. */
bool cert_store_export(const char *key, struct cert_entry *out);
/* Takes its own reference. The cure must last for good. False when out of memory. */
bool cert_store_import(const char *key, const struct cert_entry *given);

/* Listing, from any thread. */

struct cert_listing {
    const char *key;
    enum cert_state state;
    const char *cause;                   /* why it is CERT_UNAVAILABLE; otherwise NULL */
    const char *failure;                 /* of the last fetch, whatever the state; or NULL */
    const char *cure;                    /* for that */
    const struct credential *credential; /* NULL if there never was one; may be expired */
};

/* Calls `visit` for each key, in order, with the store unlocked. False if memory ran out or
 * `visit` said so. */
bool cert_store_list(int64_t wall_ms,
                     bool (*visit)(const struct cert_listing *listing, void *argument),
                     void *argument);
