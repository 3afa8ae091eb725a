/* Our record reader against SSL_read. */
#include "../unit/record_forger.h"
#include "fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    compare_with_ssl_read(data, size);
    return 0;
}
