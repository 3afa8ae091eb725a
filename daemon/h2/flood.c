/* Limits on what a peer can make us do at little cost to itself, and on the resets that a peer's
 * own such limits count against us. */
#include "h2/internal.h"

enum {
    IDLE_FRAMES_MOST = 10000,
    IDLE_FRAMES_PER_SECOND = 1000,
    /* A request that is reset before its answer has cost us a dial. */
    EARLY_RESETS_MOST = 1000,
    EARLY_RESETS_PER_SECOND = 100,
    /* Envoy ends a tunnel after 1,000 resets and 33 more a second. */
    SENT_RESETS_MOST = 700,
    SENT_RESETS_PER_SECOND = 20,
    /* More streams than this are unlikely all to be reset at once. */
    RESETS_MOST_RESERVED = 250,
};

/* Counts one use, after refilling at `per_second`. Returns how many are counted now. */
static int32_t use(const struct h2_session *session, struct allowance *allowance,
                   int32_t per_second)
{
    int64_t now_ms = session->handler->now_us() / 1000;
    int64_t refill = (now_ms - allowance->refilled_ms) * per_second / 1000;
    if (refill > 0) {
        allowance->used = (int32_t)MAX(0, allowance->used - refill);
        allowance->refilled_ms = now_ms;
    }
    return ++allowance->used;
}

bool flood_tolerate(struct h2_session *session)
{
    if (use(session, &session->idle_frames, IDLE_FRAMES_PER_SECOND) > IDLE_FRAMES_MOST)
        session_violation(session, NGHTTP2_ENHANCE_YOUR_CALM, "a flood of frames that do no work");
    return session->state == H2_OPEN;
}

void flood_forgive(struct h2_session *session, int32_t frames)
{
    session->idle_frames.used = MAX(0, session->idle_frames.used - frames);
}

void flood_on_early_reset(struct h2_session *session)
{
    if (use(session, &session->early_resets, EARLY_RESETS_PER_SECOND) <= EARLY_RESETS_MOST)
        return;
    /* GOAWAY stops the cost and spares the streams that run. */
    h2_retire(session);
    h2_finish_retiring(session);
}

void flood_on_reset_sent(struct h2_session *session)
{
    /* Leave enough resets for the streams that remain, and take no more of those. */
    int32_t sent = use(session, &session->sent_resets, SENT_RESETS_PER_SECOND);
    if (!session->is_server &&
        sent + MIN(session->stream_count, RESETS_MOST_RESERVED) >= SENT_RESETS_MOST)
        h2_retire(session);
}
