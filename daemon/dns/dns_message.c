#include "dns/dns_message.h"

#include <ctype.h>
#include <openssl/bytestring.h>
#include <resolv.h>

enum {
    AT_FLAGS = 2,
    AT_QUESTION_COUNT = 4,
    AT_ANSWER_COUNT = 6,
    OPTION_COOKIE = 10,
    OPTION_PADDING = 12,

    FLAG_REPLY = 0x8000,
    FLAG_OPCODE = 0x7800,
    FLAG_AUTHORITATIVE = 0x0400,
    FLAG_CUT = 0x0200,
    FLAG_RECURSION_DESIRED = 0x0100,
    FLAG_RECURSION_AVAILABLE = 0x0080,
    FLAG_AUTHENTIC_DATA = 0x0020,
    FLAG_CHECKING_DISABLED = 0x0010,
    FLAG_CODE = 0x000f,

    POINTER = NS_CMPRSFLGS << 8,
    OPT_SIZE = 1 + NS_RRFIXEDSZ,
    RECORD_HEAD_SIZE = NS_INT16SZ + NS_RRFIXEDSZ, /* with a pointer for its name */
};

static unsigned flags_of(const uint8_t *message)
{
    return ns_get16(message + AT_FLAGS);
}

bool dns_is_query(const uint8_t *bytes, size_t length)
{
    return length >= NS_HFIXEDSZ && !(flags_of(bytes) & FLAG_REPLY);
}

static bool read_question(ns_msg *message, struct dns_question *out)
{
    ns_rr record;
    if (ns_msg_count(*message, ns_s_qd) != 1 || ns_parserr(message, ns_s_qd, 0, &record) != 0)
        return false;
    /* Replies repeat the question's bytes, in which a pointer would change its meaning. */
    size_t at = NS_HFIXEDSZ;
    for (; out->query[at] != 0; at += 1U + out->query[at])
        if (out->query[at] & NS_CMPRSFLGS)
            return false;
    out->question_end = at + 1 + NS_QFIXEDSZ;
    out->type = ns_rr_type(record);
    out->class = ns_rr_class(record);
    return true;
}

static bool has_own_options(const ns_rr *opt)
{
    CBS options;
    CBS value;
    uint16_t code = 0;
    CBS_init(&options, opt->rdata, opt->rdlength);
    while (CBS_len(&options) > 0)
        if (!CBS_get_u16(&options, &code) || !CBS_get_u16_length_prefixed(&options, &value) ||
            (code != OPTION_COOKIE && code != OPTION_PADDING))
            return true;
    return false;
}

/* RFC 6891 section 6. */
static ns_rcode read_edns(ns_msg *message, struct dns_question *out)
{
    ns_rcode code = ns_r_noerror;
    for (int i = 0; i < ns_msg_count(*message, ns_s_ar); i++) {
        ns_rr record;
        if (ns_parserr(message, ns_s_ar, i, &record) != 0)
            return ns_r_formerr;
        out->is_foreign |= ns_rr_type(record) == ns_t_tsig || ns_rr_type(record) == ns_t_sig;
        if (ns_rr_type(record) != ns_t_opt)
            continue;
        if (out->edns || strcmp(ns_rr_name(record), ".") != 0)
            return ns_r_formerr;
        out->edns = true;
        out->has_own_options = has_own_options(&record);
        out->dnssec_ok = ns_rr_ttl(record) & NS_OPT_DNSSEC_OK;
        if (!out->over_tcp)
            out->reply_limit = MIN(MAX(record.rr_class, NS_PACKETSZ), DNS_MOST_DATAGRAM);
        if ((uint8_t)(ns_rr_ttl(record) >> 16) != 0)
            code = ns_r_badvers;
    }
    return code;
}

ns_rcode dns_read_query(const uint8_t *query, size_t length, bool over_tcp,
                        struct dns_question *out)
{
    *out = (struct dns_question){.query = query,
                                 .query_length = length,
                                 .question_end = NS_HFIXEDSZ,
                                 .reply_limit = over_tcp ? NS_MAXMSG : NS_PACKETSZ,
                                 .over_tcp = over_tcp};
    ns_msg message;
    ns_rcode code = ns_r_formerr;
    bool parses = length <= DNS_MOST_DATAGRAM && ns_initparse(query, (int)length, &message) == 0;
    if (parses && read_question(&message, out))
        code = read_edns(&message, out);
    bool is_no_lookup =
        flags_of(query) & FLAG_OPCODE || out->type == ns_t_axfr || out->type == ns_t_ixfr;
    out->is_foreign |= is_no_lookup || (parses && ns_msg_count(message, ns_s_qd) != 1);
    return is_no_lookup ? ns_r_notimpl : code;
}

bool dns_is_foreign(const uint8_t *bytes, size_t length)
{
    if (length > DNS_MOST_DATAGRAM || !dns_is_query(bytes, length))
        return length > DNS_MOST_DATAGRAM;
    struct dns_question question;
    dns_read_query(bytes, length, true, &question);
    return question.is_foreign;
}

bool dns_question_name(const struct dns_question *question, char *out, size_t size)
{
    const uint8_t *query = question->query;
    /* libc writes odd bytes, and dots within a label, with a backslash. */
    return dn_expand(query, query + question->question_end, query + NS_HFIXEDSZ, out, (int)size) >
               1 &&
           !strchr(out, '\\');
}

static void put16(struct buffer *out, size_t value)
{
    buffer_append(out, (uint8_t[]){(uint8_t)(value >> 8), (uint8_t)value}, NS_INT16SZ);
}

static void put_header(struct buffer *out, unsigned id, unsigned flags, bool has_question,
                       size_t answers, bool has_opt)
{
    const size_t words[] = {id, flags, has_question, answers, 0, has_opt};
    for (size_t i = 0; i < ARRAY_LENGTH(words); i++)
        put16(out, words[i]);
}

bool dns_write_query(const char *hostname, uint16_t type, struct buffer *out)
{
    uint8_t name[NS_MAXCDNAME];
    int length = dn_comp(hostname, name, sizeof name, NULL, NULL);
    if (length <= 1)
        return false;
    put_header(out, 0, FLAG_RECURSION_DESIRED, true, 0, false);
    buffer_append(out, name, (size_t)length);
    put16(out, type);
    put16(out, ns_c_in);
    return true;
}

static void begin_reply(const struct dns_question *question, unsigned flags, size_t answers,
                        struct buffer *out)
{
    put_header(out, ns_get16(question->query), flags, question->question_end > NS_HFIXEDSZ, answers,
               question->edns);
    buffer_append(out, question->query + NS_HFIXEDSZ, question->question_end - NS_HFIXEDSZ);
}

static void end_reply(const struct dns_question *question, ns_rcode code, struct buffer *out)
{
    if (!question->edns)
        return;
    buffer_append(out, "", 1);
    put16(out, ns_t_opt);
    put16(out, DNS_MOST_DATAGRAM);
    put16(out, code >> 4 << 8); /* the code's upper bits, and version 0 */
    put16(out, question->dnssec_ok ? NS_OPT_DNSSEC_OK : 0);
    put16(out, 0);
}

static unsigned own_flags(const struct dns_question *question)
{
    const unsigned echoed = FLAG_OPCODE | FLAG_RECURSION_DESIRED | FLAG_CHECKING_DISABLED;
    return FLAG_REPLY | FLAG_RECURSION_AVAILABLE | (flags_of(question->query) & echoed);
}

void dns_write_error(const struct dns_question *question, ns_rcode code, struct buffer *out)
{
    begin_reply(question, own_flags(question) | (code & FLAG_CODE), 0, out);
    end_reply(question, code, out);
}

static void put_record(struct buffer *out, size_t owner_at, unsigned type, const uint8_t *data,
                       size_t length)
{
    const size_t words[] = {POINTER | owner_at, type, ns_c_in, 0, DNS_ANSWER_TTL_S, length};
    for (size_t i = 0; i < ARRAY_LENGTH(words); i++)
        put16(out, words[i]);
    buffer_append(out, data, length);
}

void dns_write_addresses(const struct dns_question *question, const char *alias,
                         const struct ip *ips, size_t count, struct buffer *out)
{
    uint8_t target[NS_MAXCDNAME];
    int target_length = alias ? dn_comp(alias, target, sizeof target, NULL, NULL) : 0;
    if (target_length < 0) {
        dns_write_error(question, ns_r_servfail, out);
        return;
    }
    size_t used = question->question_end + (question->edns ? OPT_SIZE : 0) +
                  (alias ? RECORD_HEAD_SIZE + (size_t)target_length : 0);
    size_t each = RECORD_HEAD_SIZE + (question->type == ns_t_a ? NS_INADDRSZ : NS_IN6ADDRSZ);
    bool alias_fits = used <= question->reply_limit;
    size_t fitting = alias_fits ? MIN(count, (question->reply_limit - used) / each) : 0;
    unsigned cut = !alias_fits || fitting < count ? FLAG_CUT : 0;
    bool has_alias = alias && alias_fits;

    begin_reply(question, own_flags(question) | FLAG_AUTHORITATIVE | cut, has_alias + fitting, out);
    size_t owner_at = NS_HFIXEDSZ;
    if (has_alias) {
        put_record(out, owner_at, ns_t_cname, target, (size_t)target_length);
        owner_at = question->question_end + RECORD_HEAD_SIZE;
    }
    for (size_t i = 0; i < fitting; i++) {
        size_t length;
        const uint8_t *bytes = ip_to_bytes(&ips[i], &length);
        put_record(out, owner_at, question->type, bytes, length);
    }
    end_reply(question, ns_r_noerror, out);
}

bool dns_reply_matches(const struct dns_question *question, uint16_t id, const uint8_t *reply,
                       size_t length)
{
    if (length < NS_HFIXEDSZ || ns_get16(reply) != id || !(flags_of(reply) & FLAG_REPLY))
        return false;
    unsigned questions = ns_get16(reply + AT_QUESTION_COUNT);
    /* Some servers send an error as a bare header. */
    if (question->is_foreign || questions == 0)
        return question->is_foreign || dns_reply_is_failure(reply);
    if (questions != 1 || length < question->question_end)
        return false;
    size_t name_end = question->question_end - NS_QFIXEDSZ;
    /* A server need not keep the letter case. */
    for (size_t at = NS_HFIXEDSZ; at < name_end; at++)
        if (tolower(reply[at]) != tolower(question->query[at]))
            return false;
    return memcmp(reply + name_end, question->query + name_end, NS_QFIXEDSZ) == 0;
}

void dns_write_forwarded(const struct dns_question *question, const uint8_t *reply, size_t length,
                         struct buffer *out)
{
    if (question->is_foreign) {
        buffer_append(out, reply, length);
    } else if (length > question->reply_limit) {
        begin_reply(question, flags_of(reply) | FLAG_CUT, 0, out);
        end_reply(question, ns_r_noerror, out);
    } else if (buffer_append(out, reply, length)) {
        memcpy(out->data, question->query, NS_INT16SZ);
        if (ns_get16(reply + AT_QUESTION_COUNT) == 1)
            memcpy(out->data + NS_HFIXEDSZ, question->query + NS_HFIXEDSZ,
                   question->question_end - NS_HFIXEDSZ);
    }
}

void dns_write_key(const struct dns_question *question, struct buffer *out)
{
    const unsigned telling = FLAG_RECURSION_DESIRED | FLAG_AUTHENTIC_DATA | FLAG_CHECKING_DISABLED;
    put16(out, flags_of(question->query) & telling);
    buffer_append(out, (uint8_t[]){question->edns, question->dnssec_ok}, 2);
    put16(out, question->type);
    put16(out, question->class);
    for (size_t at = NS_HFIXEDSZ; at < question->question_end - NS_QFIXEDSZ; at++)
        buffer_append(out, &(uint8_t){(uint8_t)tolower(question->query[at])}, 1);
}

bool dns_reply_has_answers(const uint8_t *reply)
{
    return ns_get16(reply + AT_ANSWER_COUNT) > 0;
}

bool dns_reply_is_failure(const uint8_t *reply)
{
    return dns_reply_code(reply) != ns_r_noerror && dns_reply_code(reply) != ns_r_nxdomain;
}

ns_rcode dns_reply_code(const uint8_t *reply)
{
    return flags_of(reply) & FLAG_CODE;
}

bool dns_reply_is_cut(const uint8_t *reply)
{
    return flags_of(reply) & FLAG_CUT;
}

size_t dns_reply_addresses(const uint8_t *reply, size_t length, bool v4, struct ip *out,
                           size_t most)
{
    ns_msg message;
    ns_rr record;
    size_t count = 0;
    if (ns_initparse(reply, (int)length, &message) != 0)
        return 0;
    for (int i = 0; count < most && ns_parserr(&message, ns_s_an, i, &record) == 0; i++)
        if (ns_rr_type(record) == (v4 ? ns_t_a : ns_t_aaaa) &&
            ns_rr_rdlen(record) == (v4 ? NS_INADDRSZ : NS_IN6ADDRSZ))
            count += ip_from_bytes(ns_rr_rdata(record), ns_rr_rdlen(record), &out[count]);
    return count;
}
