#include "process/sanitizer.h"

bool sanitizer_needs_leeway(void)
{
#ifdef SANITIZED
    return true;
#else
    return false;
#endif
}
