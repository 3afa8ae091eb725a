/* The two channels to istiod, with the token or the certificate that it knows us by. NULL if the
 * settings are wrong.
 */
#pragma once

#include "grpc/grpc.h"

struct grpc_channel *istiod_channel_for_xds(struct error *error);
struct grpc_channel *istiod_channel_for_ca(struct error *error);
