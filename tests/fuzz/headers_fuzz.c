/* The values of a CONNECT's headers, and of addresses. What is read can be written and read again.
 */
#include "fuzz.h"
#include "proxy/baggage.h"

static char *reformat(const char *baggage)
{
    const struct workload *workload = baggage_parse(baggage, NULL);
    REQUIRE(workload);
    char *text = baggage_format(&workload->labels);
    REQUIRE(text && !strpbrk(text, "\r\n ;\""));
    workload_unref(workload);
    return text;
}

static void check_baggage(const char *text)
{
    char *once = reformat(text);
    char *twice = reformat(once);
    REQUIRE(strcmp(once, twice) == 0);
    free(once);
    free(twice);
}

static void check_forwarded(const char *text)
{
    char host[HOSTNAME_SIZE];
    char header[FORWARDED_SIZE];
    REQUIRE(!forwarded_parse_host(text, host) || (host[0] && strstr(text, host)));
    forwarded_format(header, &(struct address){.port = 1}, text);
    REQUIRE(!strpbrk(header, "\r\n"));
    REQUIRE(!forwarded_parse_host(header, host) || strcmp(host, text) == 0);
}

static void check_authority(const char *text)
{
    char host[HOSTNAME_SIZE];
    struct address address, again;
    REQUIRE(!address_split(text, host, sizeof host, &address.port) || strstr(text, host));
    if (address_parse(text, &address))
        REQUIRE(address_parse(address_text(&address).text, &again) &&
                address_equal(&address, &again));
}

static void check_range(const char *text)
{
    struct cidr range, again;
    if (cidr_parse(text, &range))
        REQUIRE(cidr_contains(&range, &range.ip) && cidr_parse(cidr_text(&range).text, &again) &&
                ip_equal(&range.ip, &again.ip) && range.length == again.length);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    char *text = fuzz_text(data, size);
    check_baggage(text);
    check_forwarded(text);
    check_authority(text);
    check_range(text);
    free(text);
    return 0;
}
