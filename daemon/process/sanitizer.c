#include "process/sanitizer.h"

bool sanitizer_needs_leeway(void)
{
#ifdef SANITIZED
    return true;
#else
    return false;
#endif
}

#ifdef __SANITIZE_THREAD__
/* It takes the bytes that the kernel drops for writes to address 0, which all threads share. */
const char *__tsan_default_suppressions(void);
const char *__tsan_default_suppressions(void)
{
    return "race:socket_discard\n";
}
#endif
