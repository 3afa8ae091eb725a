/* Everything that /metrics lists. For the control thread. */
#pragma once

#include "telemetry/page.h"

void metrics_write(struct page *page);
