/* The daemon's end of its link to the warden of the capture rules (capture/warden.h). No request
 * holds a rule: the warden reads the file itself. For the control thread only. */
#pragma once

#include "source/file/config_file.h"

/* From better to worse. */
enum rules_state {
    RULES_KEPT,
    RULES_REMOVED, /* on purpose, so they are left alone until a reload */
    RULES_CHANGED,
    RULES_LOST, /* the warden is trying to put them back */
};

enum warden_order {
    WARDEN_APPLY, /* the next order is one of the following two */
    WARDEN_CONFIRM,
    WARDEN_UNDO,
    WARDEN_RENEW,
    WARDEN_FALL_BACK,
};

struct warden_request {
    uint32_t number;                 /* from 1 */
    uint32_t order;                  /* enum warden_order */
    char digest[CONFIG_DIGEST_SIZE]; /* for WARDEN_APPLY: of the file as the daemon read it */
};

/* One answers each request, and one with the number 0 tells of a new state. */
struct warden_report {
    uint32_t number;
    enum rules_state state;
    struct error cause; /* of the state */
    struct error fault; /* of the request, or "" */
};

/* Takes over `fd`. Changed rules are put right only while lifecycle_is_alone says so: else they may
 * be those of another daemon of a hand-over. */
void warden_link_open(int fd);

/* Waits until the rules are those of the file with this digest. Whatever the result, follow it with
 * warden_link_settle, which makes them the last good ones or else takes them back. */
bool warden_link_apply(const char *digest, bool at_start, struct error *error);
void warden_link_settle(bool accepted, bool at_start);
/* After a start that failed with `error`, which may grow: see last_good_fall_back. Does nothing
 * without a warden. */
void warden_link_fall_back(struct error *error);

/* Why the rules keep the daemon from being ready, or NULL. */
const char *warden_link_complaint(void);
