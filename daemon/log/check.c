#include "log/check.h"

#include "log/log.h"

_Atomic uint64_t check_failures;

bool check_failed(const char *condition, const char *file, int line)
{
#ifdef SANITIZED
    __assert_fail(condition, file, (unsigned)line, "CHECK");
#endif
    uint64_t count = ++check_failures;
    if (powerof2(count)) /* a peer may have found a way to repeat it */
        LOG(LOG_ERROR, LOG_APP, CHECK_CAUSE ": %s at %s:%d", condition, file, line);
    return false;
}
