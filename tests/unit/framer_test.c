#include "base/dice.h"
#include "h2/framer.h"
#include "unit.h"

#include <nghttp2/nghttp2.h>

static void add_frame(struct buffer *wire, struct frame_header header, const char *body)
{
    frame_header_write(buffer_extend(wire, FRAME_HEADER_BYTES), header);
    buffer_append(wire, body, header.length);
}

/* Tells the events as text, which must not depend on how the input was cut. */
static void transcribe(const struct buffer *wire, uint64_t seed, struct buffer *story)
{
    struct framer framer;
    framer_init(&framer, true, 100000);
    enum framer_event event = FRAMER_NEED_MORE;
    for (size_t done = 0; done < wire->length && event != FRAMER_ERROR;) {
        size_t length = seed ? 1 + dice_next(&seed) % 11 : wire->length;
        length = MIN(length, wire->length - done);
        CBS input;
        CBS piece;
        CBS_init(&input, wire->data + done, length);
        done += length;
        while (event != FRAMER_ERROR && (event = framer_next(&framer, &input, &piece))) {
            if (event == FRAMER_DATA)
                buffer_append(story, CBS_data(&piece), CBS_len(&piece));
            else if (event == FRAMER_DATA_END)
                buffer_append_text(story, ";");
            else if (event == FRAMER_WHOLE)
                buffer_printf(story, "%s(%zu);", frame_type_name(framer.frame.type),
                              CBS_len(&piece));
            else if (event == FRAMER_ERROR)
                buffer_append_text(story, framer.error);
        }
    }
    framer_free(&framer);
}

static void assert_story(struct buffer *wire, const char *expected)
{
    for (uint64_t seed = 0; seed < 50; seed++) {
        struct buffer story = {0};
        transcribe(wire, seed, &story);
        assert_string_equal((char *)story.data, expected);
        buffer_free(&story);
    }
    buffer_free(wire);
}

static struct buffer preface(void)
{
    struct buffer wire = {0};
    buffer_append_text(&wire, NGHTTP2_CLIENT_MAGIC);
    return wire;
}

static void frames_come_out_the_same_however_they_are_cut(UNUSED void **state)
{
    struct buffer wire = preface();
    add_frame(&wire, (struct frame_header){0, NGHTTP2_SETTINGS, 0, 0}, "");
    add_frame(&wire, (struct frame_header){3, NGHTTP2_HEADERS, 0, 1}, "abc");
    add_frame(&wire, (struct frame_header){2, NGHTTP2_CONTINUATION, NGHTTP2_FLAG_END_HEADERS, 1},
              "de");
    add_frame(&wire, (struct frame_header){5, NGHTTP2_DATA, 0, 1}, "hello");
    add_frame(&wire, (struct frame_header){4, 0x77, 0, 1}, "skip");
    add_frame(&wire, (struct frame_header){9, NGHTTP2_DATA, NGHTTP2_FLAG_PADDED, 1}, "\3worldxxx");
    add_frame(&wire, (struct frame_header){0, NGHTTP2_DATA, NGHTTP2_FLAG_END_STREAM, 1}, "");
    add_frame(&wire, (struct frame_header){8, NGHTTP2_PING, 0, 0}, "12345678");
    assert_story(&wire, "SETTINGS(0);HEADERS(14);hello;world;;PING(8);");
}

static void assert_refused(struct frame_header first, struct frame_header repeated,
                           const char *cause)
{
    static const char filler[100001] = {5};
    struct buffer wire = preface();
    add_frame(&wire, first, filler);
    for (int i = 0; i <= FRAMER_MOST_CONTINUATIONS; i++)
        add_frame(&wire, repeated, filler);
    assert_story(&wire, cause);
}

static void broken_frames_are_named(UNUSED void **state)
{
    const struct frame_header open = {1, NGHTTP2_HEADERS, 0, 1};
    const struct frame_header more = {1, NGHTTP2_CONTINUATION, 0, 1};
    assert_refused(more, more, "a misplaced or missing CONTINUATION");
    assert_refused(open, (struct frame_header){1, NGHTTP2_CONTINUATION, 0, 3},
                   "a misplaced or missing CONTINUATION");
    assert_refused(open, (struct frame_header){1, NGHTTP2_DATA, 0, 1},
                   "a misplaced or missing CONTINUATION");
    assert_refused(open, more, "too many CONTINUATION frames");
    assert_refused((struct frame_header){100001, NGHTTP2_DATA, 0, 1}, more,
                   "a frame above the size limit");
    assert_refused((struct frame_header){65537, NGHTTP2_HEADERS, 0, 1}, more,
                   "headers or a control frame above 64 KiB");
    assert_refused((struct frame_header){5, NGHTTP2_DATA, NGHTTP2_FLAG_PADDED, 1}, more,
                   "padding longer than its frame");
    assert_refused((struct frame_header){0, NGHTTP2_DATA, NGHTTP2_FLAG_PADDED, 1}, more,
                   "padded DATA of no length");

    struct buffer wire = {0};
    buffer_append_text(&wire, "GET / HTTP/1.1\r\n\r\n");
    assert_story(&wire, "the peer does not speak HTTP/2");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(frames_come_out_the_same_however_they_are_cut),
        cmocka_unit_test(broken_frames_are_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
