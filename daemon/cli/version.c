#include "cli/version.h"
#include "tls/ipsec_mb.h"
#include "tls/tls_context.h"

#include <ares.h>
#include <ev.h>
#include <gnu/libc-version.h>
#include <http_parser.h>
#include <jansson.h>
#include <library_versions.h>
#include <nghttp2/nghttp2.h>
#include <openssl/base.h>
#include <protobuf-c/protobuf-c.h>
#include <seccomp.h>
#include <stdio.h>
#include <yaml.h>
#include <zlib.h>

void version_print(void)
{
    unsigned long parser = http_parser_version();
    const struct scmp_version *seccomp = seccomp_version();
    puts("hboned " HBONED_VERSION);
    /* The others are asked as they run. The build names BoringSSL and libmnl, which cannot be. */
#ifdef OPENSSL_IS_AWSLC
    printf("AWS-LC %s (API %d", AWSLC_VERSION_NUMBER_STRING, AWSLC_API_VERSION);
#else
    printf("BoringSSL %s (API %d", HBONED_BORINGSSL_VERSION, BORINGSSL_API_VERSION);
#endif
    printf(", %s FIPS mode)\n", tls_library_is_fips() ? "in" : "not in");
    printf("c-ares %s\n", ares_version(NULL));
    printf("compiler %s\n", __VERSION__); /* stands for its run-time libraries */
    printf("glibc %s\n", gnu_get_libc_version());
    printf("http-parser %lu.%lu.%lu\n", parser >> 16, parser >> 8 & 0xff, parser & 0xff);
    printf("jansson %s\n", jansson_version_str());
    printf("libev %d.%d\n", ev_version_major(), ev_version_minor());
    if (ipsec_mb_version())
        printf("libipsec-mb %s (%s this processor)\n", ipsec_mb_version(),
               ipsec_mb_engine() ? "fits" : "not for");
    puts("libmnl " HBONED_LIBMNL_VERSION);
    printf("libseccomp %u.%u.%u\n", seccomp->major, seccomp->minor, seccomp->micro);
    printf("libyaml %s\n", yaml_get_version_string());
    printf("nghttp2 %s\n", nghttp2_version(0)->version_str);
    printf("protobuf-c %s\n", protobuf_c_version());
    printf("zlib %s\n", zlibVersion());
}
