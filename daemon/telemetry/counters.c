#include "telemetry/counters.h"

_Thread_local int64_t counters[COUNTER_COUNT];
