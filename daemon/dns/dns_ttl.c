#include "dns/dns_ttl.h"

#include "dns/dns_message.h"

enum {
    MOST_TTL_S = 300,
    MOST_NEGATIVE_TTL_S = 5, /* a pod that waits for a name to appear keeps asking */
    TTL_BEFORE_DATA = NS_INT32SZ + NS_INT16SZ,
};

uint32_t dns_ttl_prepare(uint8_t *reply, size_t *length)
{
    ns_msg message;
    if (ns_initparse(reply, (int)*length, &message) != 0)
        return 0;
    uint32_t ttl_s = MOST_TTL_S;
    bool has_soa = false;
    for (ns_sect section = ns_s_an; section <= ns_s_ar; section++) {
        for (int i = 0; i < ns_msg_count(message, section); i++) {
            ns_rr record;
            if (ns_parserr(&message, section, i, &record) != 0)
                return 0;
            size_t data = (size_t)(record.rdata - reply);
            if (record.type == ns_t_opt) {
                bool has_wide_code = record.ttl >> 24 != 0;
                if (has_wide_code || data + record.rdlength != *length)
                    return 0;
                ns_put16(0, reply + data - NS_INT16SZ);
                *length = data;
                continue;
            }
            ttl_s = MIN(ttl_s, record.ttl);
            /* RFC 2308: the SOA's last field says how long an absence holds. */
            if (section == ns_s_ns && record.type == ns_t_soa && record.rdlength >= NS_INT32SZ) {
                uint32_t least_s = (uint32_t)ns_get32(record.rdata + record.rdlength - NS_INT32SZ);
                ttl_s = MIN(ttl_s, MIN(least_s, MOST_NEGATIVE_TTL_S));
                has_soa = true;
            }
        }
    }
    return has_soa || (dns_reply_code(reply) == ns_r_noerror && dns_reply_has_answers(reply))
               ? ttl_s
               : 0;
}

void dns_ttl_age(uint8_t *reply, size_t length, uint32_t age_s)
{
    ns_msg message;
    ns_rr record;
    if (ns_initparse(reply, (int)length, &message) != 0)
        return;
    for (ns_sect section = ns_s_an; section <= ns_s_ar; section++)
        for (int i = 0; ns_parserr(&message, section, i, &record) == 0; i++)
            if (record.type != ns_t_opt)
                ns_put32(record.ttl - MIN(record.ttl, age_s),
                         reply + (record.rdata - reply) - TTL_BEFORE_DATA);
}
