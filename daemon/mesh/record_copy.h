/* A record as bytes, for a carrier's copy of the mesh. A new field of a record is listed here too.
 */
#pragma once

#include "base/codec.h"
#include "mesh/records.h"

void record_write(struct codec *codec, const struct record *record);
/* NULL when out of memory. */
struct record *record_read(struct codec *codec);
