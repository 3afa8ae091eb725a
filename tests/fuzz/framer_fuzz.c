/* HTTP/2 frames: the events must not depend on how the bytes were cut. */
#include "base/dice.h"
#include "fuzz.h"
#include "h2/framer.h"

#include <openssl/mem.h>

static void transcribe(CBS wire, bool is_server, uint64_t dice, struct buffer *story)
{
    struct framer framer;
    framer_init(&framer, is_server, 16384);
    enum framer_event event = FRAMER_NEED_MORE;
    bool cut = dice != 0;
    while (CBS_len(&wire) > 0 && event != FRAMER_ERROR) {
        size_t length = cut ? 1 + dice_next(&dice) % 20 : SIZE_MAX;
        CBS input;
        CBS piece;
        CBS_get_bytes(&wire, &input, MIN(length, CBS_len(&wire)));
        while (event != FRAMER_ERROR && (event = framer_next(&framer, &input, &piece))) {
            if (event != FRAMER_DATA)
                buffer_append(story, &event, sizeof event);
            if (event == FRAMER_DATA || event == FRAMER_WHOLE)
                buffer_append(story, CBS_data(&piece), CBS_len(&piece));
        }
        REQUIRE(event == FRAMER_ERROR || CBS_len(&input) == 0);
        REQUIRE(event == FRAMER_ERROR || framer.state == FRAMER_IN_PREFACE ||
                framer_is_sound(&framer));
        REQUIRE(framer.held.length <= FRAMER_MOST_HELD_BYTES);
    }
    framer_free(&framer);
}

/* The first byte picks the role, and the second the cuts. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size < 2)
        return 0;
    CBS wire;
    CBS_init(&wire, data + 2, size - 2);
    struct buffer whole = {0};
    struct buffer cut = {0};
    transcribe(wire, data[0] % 2, 0, &whole);
    transcribe(wire, data[0] % 2, 1U + data[1], &cut);
    REQUIRE(whole.length == cut.length && CRYPTO_memcmp(whole.data, cut.data, cut.length) == 0);
    buffer_free(&whole);
    buffer_free(&cut);
    return 0;
}
