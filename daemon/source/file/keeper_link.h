/* The daemon's end of its link to the keeper of the capture rules (capture/keeper.h). No request
 * holds a rule: the keeper reads the file itself. For the control thread only. */
#pragma once

#include "source/file/config_file.h"

/* From better to worse. */
enum rules_state {
    RULES_KEPT,
    RULES_REMOVED, /* on purpose, so they are left alone until a reload */
    RULES_CHANGED,
    RULES_LOST, /* the keeper is trying to put them back */
};

enum keeper_order {
    KEEPER_APPLY, /* the next order is one of the following two */
    KEEPER_CONFIRM,
    KEEPER_UNDO,
    KEEPER_RENEW,
    KEEPER_FALL_BACK,
};

struct keeper_request {
    uint32_t number;                 /* from 1 */
    uint32_t order;                  /* enum keeper_order */
    char digest[CONFIG_DIGEST_SIZE]; /* for KEEPER_APPLY: of the file as the daemon read it */
};

/* One answers each request, and one with the number 0 tells of a new state. */
struct keeper_report {
    uint32_t number;
    enum rules_state state;
    struct error cause; /* of the state */
    struct error fault; /* of the request, or "" */
};

/* Takes over `fd`. Changed rules are put right only while lifecycle_is_alone says so: else they may
 * be those of another daemon of a hand-over. */
void keeper_link_open(int fd);

/* Waits until the rules are those of the file with this digest. Whatever the result, follow it with
 * keeper_link_settle, which makes them the last good ones or else takes them back. */
bool keeper_link_apply(const char *digest, bool at_start, struct error *error);
void keeper_link_settle(bool accepted, bool at_start);
/* After a start that failed with `error`, which may grow: see last_good_fall_back. Does nothing
 * without a keeper. */
void keeper_link_fall_back(struct error *error);

/* Why the rules keep the daemon from being ready, or NULL. */
const char *keeper_link_complaint(void);
