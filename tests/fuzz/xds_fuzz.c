/* Bytes from an xDS server, through gRPC's framing and the response reader into the mesh. */
#include "grpc/grpc_framer.h"
#include "source/xds/xds_reader.h"
#include "source/xds/xds_resources.h"

#include "mesh/store.h"
#include "mesh_check.h"

/* Every other resource is declined, so that both ways through the reader are taken. */
static bool apply(UNUSED void *context, const uint8_t *bytes, size_t length)
{
    struct error error;
    for (enum xds_type type = 0; type < XDS_TYPE_COUNT; type++)
        xds_resources_apply(type, "default/name", "1", bytes, length, &error);
    xds_resources_commit(&error);
    return length % 2 == 0;
}

static bool read_piece(struct xds_reader *reader, const CBS *piece, bool ends_message)
{
    struct error error;
    if (!xds_reader_feed(reader, CBS_data(piece), CBS_len(piece), apply, NULL, &error))
        return false;
    if (ends_message)
        protobuf_c_message_free_unpacked((ProtobufCMessage *)xds_reader_finish(reader, &error),
                                         NULL);
    return true;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct grpc_framer framer = {.most_bytes = 4096};
    struct xds_reader reader = {0};
    CBS input, piece;
    CBS_init(&input, data, size);
    enum grpc_framing framing;
    do
        framing = grpc_framer_next(&framer, &input, &piece);
    while ((framing == GRPC_FRAMING_PIECE || framing == GRPC_FRAMING_LAST_PIECE) &&
           read_piece(&reader, &piece, framing == GRPC_FRAMING_LAST_PIECE));
    xds_reader_clear(&reader);
    check_mesh();

    struct error error;
    for (enum xds_type type = 0; type < XDS_TYPE_COUNT; type++) {
        xds_resources_mark(type);
        xds_resources_sweep(type);
    }
    REQUIRE(xds_resources_commit(&error));
    for (enum record_kind kind = 0; kind < RECORD_KIND_COUNT; kind++) {
        REQUIRE(mesh_lock()->by_key[kind].count == 0);
        mesh_unlock();
    }
    return 0;
}
