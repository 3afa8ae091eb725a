#include "base/error.h"
#include "base/reserve.h"
#include "h2/frame_report.h"
#include "h2/internal.h"

enum {
    LEAST_FRAME_BYTES = 16384,
    LAST_STREAM_ID = INT32_MAX - 2,
};

struct h2_session *h2_new(bool is_server, struct h2_settings settings, uint64_t id,
                          const struct h2_handler *handler, void *owner)
{
    struct h2_session *session = calloc(1, sizeof *session);
    if (!session)
        return NULL;
    settings.stream_window = MIN(settings.stream_window, STREAM_MOST_WINDOW / 2);
    settings.tunnel_window = MAX(settings.tunnel_window, NGHTTP2_INITIAL_CONNECTION_WINDOW_SIZE);
    *session = (struct h2_session){.is_server = is_server,
                                   .id = id,
                                   .handler = handler,
                                   .owner = owner,
                                   .ours = settings,
                                   .theirs = {NGHTTP2_INITIAL_WINDOW_SIZE, 0, LEAST_FRAME_BYTES, 1},
                                   .send_window = NGHTTP2_INITIAL_CONNECTION_WINDOW_SIZE,
                                   .wide_window = settings.stream_window};
    TAILQ_INIT(&session->streams);
    TAILQ_INIT(&session->ready);
    framer_init(&session->framer, is_server, settings.frame_bytes);
    return session;
}

void session_enter(struct h2_session *session, enum h2_state state)
{
    assert(state > session->state || state == H2_CLOSED);
    session->state = state;
}

static void *allocate(size_t size, UNUSED void *context)
{
    return reserve_malloc(size);
}

static void *allocate_zeroed(size_t count, size_t size, UNUSED void *context)
{
    return reserve_calloc(count, size);
}

static void *reallocate(void *memory, size_t size, UNUSED void *context)
{
    return reserve_realloc(memory, size);
}

static void release(void *memory, UNUSED void *context)
{
    reserve_free(memory);
}

static bool make_engine(struct h2_session *session)
{
    /* nghttp2 gives up the whole session when any allocation fails, even one stream's. */
    nghttp2_mem allocator = {NULL, allocate, release, allocate_zeroed, reallocate};
    nghttp2_session_callbacks *callbacks = NULL;
    nghttp2_option *options = NULL;
    int result = NGHTTP2_ERR_NOMEM;
    if (nghttp2_session_callbacks_new(&callbacks) == 0 && nghttp2_option_new(&options) == 0) {
        frame_report_set_callbacks(callbacks);
        /* Windows are ours, and so is the client's preface, which the framer has taken. */
        nghttp2_option_set_no_auto_window_update(options, 1);
        nghttp2_option_set_no_closed_streams(options, 1);
        nghttp2_option_set_no_recv_client_magic(options, 1);
        nghttp2_option_set_max_deflate_dynamic_table_size(options, 0);
        /* Aborted downloads are honest traffic. flood.c rations resets before the answer. */
        nghttp2_option_set_stream_reset_rate_limit(options, INT64_MAX, INT32_MAX);
        result = (session->is_server ? nghttp2_session_server_new3 : nghttp2_session_client_new3)(
            &session->engine, callbacks, session, options, &allocator);
    }
    nghttp2_option_del(options);
    nghttp2_session_callbacks_del(callbacks);
    if (result != 0)
        session->engine = NULL;
    return result == 0;
}

bool session_begin(struct h2_session *session)
{
    if (!make_engine(session))
        return false;
    const struct h2_settings *ours = &session->ours;
    /* With no HPACK table, headers leave no state that a successor would need. */
    const nghttp2_settings_entry entries[] = {
        {NGHTTP2_SETTINGS_HEADER_TABLE_SIZE, 0},
        {NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE, ours->stream_window},
        {NGHTTP2_SETTINGS_MAX_FRAME_SIZE, ours->frame_bytes},
        {NGHTTP2_SETTINGS_MAX_HEADER_LIST_SIZE, MOST_HEADER_BYTES},
        session->is_server
            ? (nghttp2_settings_entry){NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS, ours->most_streams}
            : (nghttp2_settings_entry){NGHTTP2_SETTINGS_ENABLE_PUSH, 0},
    };
    /* nghttp2 is not told the last entry, since it ends the whole session for one stream past the
     * limit. So its own SETTINGS are dropped, with the client's preface, and both written here. */
    const uint8_t *dropped = NULL;
    ssize_t result = nghttp2_submit_settings(session->engine, NGHTTP2_FLAG_NONE, entries,
                                             ARRAY_LENGTH(entries) - 1);
    while (result >= 0 && (result = nghttp2_session_mem_send(session->engine, &dropped)) > 0)
        continue;
    if (!session->is_server)
        output_bytes(session, NGHTTP2_CLIENT_MAGIC, NGHTTP2_CLIENT_MAGIC_LEN);
    output_settings(session, entries, ARRAY_LENGTH(entries));
    headroom_announce(session);
    if (ours->tunnel_window > NGHTTP2_INITIAL_CONNECTION_WINDOW_SIZE)
        credit_send(session, 0, ours->tunnel_window - NGHTTP2_INITIAL_CONNECTION_WINDOW_SIZE);
    return result == 0 && !session->fault;
}

bool h2_start(struct h2_session *session)
{
    session_enter(session, H2_OPEN);
    session->probe_sent_us = session->handler->now_us();
    if (!session_begin(session))
        return false;
    if (session->is_server && session->retirement != RETIREMENT_NONE) {
        /* Retired before it began. The client's first request is on its way, and is served. */
        session->retirement = RETIREMENT_NONE;
        h2_retire(session);
    }
    return true;
}

struct stream *h2_open_stream(struct h2_session *session, const struct connect_request *request,
                              const struct stream_handler *handler, void *owner)
{
    assert(!session->is_server);
    int32_t id = output_request(session, request);
    if (id < 0)
        return NULL;
    struct stream *stream = stream_new(session, id);
    if (stream)
        stream_set_owner(stream, handler, owner);
    else
        output_reset(session, id, NGHTTP2_CANCEL);
    if (id >= LAST_STREAM_ID)
        h2_retire(session);
    return stream;
}

void h2_ping(struct h2_session *session)
{
    session->probe_sent_us = session->handler->now_us();
    output_submitted(session, nghttp2_submit_ping(session->engine, NGHTTP2_FLAG_NONE, NULL));
}

void h2_retire(struct h2_session *session)
{
    if (session->retirement != RETIREMENT_NONE || session->state == H2_CLOSED)
        return;
    if (session->state == H2_NEW || !session->is_server) {
        session->retirement = RETIREMENT_FINAL;
        session->handler->on_output(session->owner);
        return;
    }
    /* Requests already on their way are still served: the PING's answer comes after them. */
    session->retirement = RETIREMENT_ANNOUNCED;
    output_submitted(session, nghttp2_submit_shutdown_notice(session->engine));
    h2_ping(session);
    session->handler->on_pulse(session->owner);
}

void h2_finish_retiring(struct h2_session *session)
{
    if (session->state != H2_OPEN || session->retirement != RETIREMENT_ANNOUNCED)
        return;
    session->retirement = RETIREMENT_FINAL;
    output_goaway(session, NGHTTP2_NO_ERROR);
    session->handler->on_pulse(session->owner);
}

void h2_say_goodbye(struct h2_session *session)
{
    if (!session->goaway_sent)
        output_goaway(session, NGHTTP2_NO_ERROR);
}

void session_on_stream_gone(struct h2_session *session)
{
    if (session->state == H2_OPEN && session->stream_count == 0)
        (session->retirement == RETIREMENT_FINAL ? session->handler->on_output
                                                 : session->handler->on_idle)(session->owner);
}

void session_fail(struct h2_session *session, const char *cause)
{
    if (session->state == H2_OPEN)
        session->handler->on_violation(session->owner, cause);
    session_enter(session, H2_CLOSED);
}

void session_violation(struct h2_session *session, uint32_t code, const char *cause)
{
    if (session->state == H2_CLOSED)
        return;
    /* Written by hand: nghttp2 would close streams, and their owners must hear the cause. */
    int32_t last_id = session->goaway_sent ? session->goaway_stream_id
                      : session->is_server ? session->highest_stream_id
                                           : 0;
    uint32_t body[] = {htobe32((uint32_t)last_id), htobe32(code)};
    output_frame(session, (struct frame_header){sizeof body, NGHTTP2_GOAWAY, 0, 0}, body);
    struct error text;
    error_set(&text, "%s: %s", nghttp2_http2_strerror(code), cause);
    session_fail(session, text.text);
}

void h2_close(struct h2_session *session, enum reason reason, const char *cause)
{
    session_enter(session, H2_CLOSED);
    while (!TAILQ_EMPTY(&session->streams))
        stream_on_reset(TAILQ_FIRST(&session->streams), reason, cause);
}

void h2_free(struct h2_session *session)
{
    if (!session)
        return;
    assert(session->stream_count == 0);
    nghttp2_session_del(session->engine);
    framer_free(&session->framer);
    queue_clear(&session->frames);
    free(session);
}

struct h2_view h2_view(const struct h2_session *session)
{
    return (struct h2_view){
        .is_started = session->engine != NULL,
        .is_settled = session->is_settled,
        .is_spent = session->retirement == RETIREMENT_FINAL && session->stream_count == 0,
        .has_output = session->frames.length > 0 || data_can_send(session),
        .fault = session->fault,
        .retirement = session->retirement,
        .stream_count = session->stream_count,
        .peer_most_streams = session->theirs.most_streams,
        .opened_streams = ((uint32_t)session->highest_stream_id + 1) / 2,
        .round_trip_us = session->round_trip_us,
        .send_window = session->send_window,
        .peer_goaway_code = session->peer_goaway_code,
    };
}
