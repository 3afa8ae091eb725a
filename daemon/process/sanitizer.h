/* A sanitizer's leak check and its reports need what a confined process gives up. */
#pragma once

#include "base/prelude.h"

/* It is in a file of its own so that a test's build can put another in its place. */
bool sanitizer_needs_leeway(void);
