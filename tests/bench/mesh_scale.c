/* What a large mesh costs: pushes N workloads (70,000 unless given) as istiod fills them in, while
 * another thread routes and authorizes connections. Exits 1 past 40 MiB for each 70,000. */
#include "../unit/test_wire.h"
#include "base/clock.h"
#include "mesh/authz/authz.h"
#include "mesh/route/route.h"
#include "source/xds/xds_resources.h"

#include <arpa/inet.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

enum {
    REPLICAS = 10,
    APPS_PER_NAMESPACE = 20,
    PODS_PER_NODE = 50,
    LARGE_SERVICE = 2700,
    POLICIES = 1000,
    CONNECTIONS = 20000,
    MOST_WAITS = 1 << 20,
    FIRST_POD_IP = 0x0a000001,
    FIRST_VIP = 0x0b000001,
};

static int64_t update_cpu_us;
static int64_t longest_update_cpu_us;

static void require(bool ok, const struct error *error)
{
    if (!ok) {
        fprintf(stderr, "%s\n", error->text);
        exit(2);
    }
}

static void push(enum xds_type type, const char *name, const struct wire *wire)
{
    struct error error;
    int64_t start_us = clock_read_us(CLOCK_THREAD_CPUTIME_ID);
    require(xds_resources_apply(type, name, "9c1185a5c5e9fc54", wire->bytes, wire->length, &error),
            &error);
    int64_t spent_us = clock_read_us(CLOCK_THREAD_CPUTIME_ID) - start_us;
    update_cpu_us += spent_us;
    longest_update_cpu_us = MAX(longest_update_cpu_us, spent_us);
}

/* Application 0 is the large one. */
static unsigned app_of(unsigned pod)
{
    return pod < LARGE_SERVICE ? 0 : 1 + (pod - LARGE_SERVICE) / REPLICAS;
}

static struct wire ip_field(unsigned field, uint32_t ip)
{
    return wire_bytes(field, &(uint32_t){htonl(ip)}, sizeof ip);
}

static struct wire port_field(unsigned field)
{
    return MESSAGE(field, NUMBER(1, 80), NUMBER(2, 8080));
}

static void push_pod(unsigned pod, unsigned node_count)
{
    unsigned app = app_of(pod);
    unsigned team = app / APPS_PER_NAMESPACE;
    unsigned node = pod % node_count;
    char name[64];
    char uid[128];
    snprintf(name, sizeof name, "backend-%u-7d9c6b5f48-%05x", app, pod);
    snprintf(uid, sizeof uid, "Kubernetes//Pod/team-%u-prod/%s", team, name);
    struct wire wire = MESSAGE(
        1, TEXT(20, "%s", uid), TEXT(1, "%s", name), TEXT(2, "team-%u-prod", team),
        ip_field(3, FIRST_POD_IP + pod), NUMBER(5, 1), TEXT(7, "backend-%u", app),
        TEXT(9, "ip-10-%u.eu-west-1.compute.internal", node), TEXT(10, "backend-%u", app),
        TEXT(11, "v1"), NUMBER(12, 2), TEXT(13, "backend-%u", app),
        TEXT(16, "istio-system/istio_converted_static_strict"), TEXT(18, "Kubernetes"),
        MESSAGE(22,
                TEXT(1, "team-%u-prod/backend-%u.team-%u-prod.svc.cluster.local", team, app, team),
                wire_nest(2, port_field(1))),
        MESSAGE(24, TEXT(1, "eu-west-1"), TEXT(2, "eu-west-1%c", 'a' + node % 3)));
    push(XDS_ADDRESS, uid, &wire);
}

static void push_service(unsigned app, struct wire balancing)
{
    unsigned team = app / APPS_PER_NAMESPACE;
    struct wire wire =
        MESSAGE(2, TEXT(1, "backend-%u", app), TEXT(2, "team-%u-prod", team),
                TEXT(3, "backend-%u.team-%u-prod.svc.cluster.local", app, team),
                wire_nest(4, ip_field(2, FIRST_VIP + app)), port_field(5), balancing);
    push(XDS_ADDRESS, "", &wire);
}

/* Each allows another caller, so that a connection has to go through all that apply. */
static void push_policies(unsigned namespace_count)
{
    for (unsigned i = 0; i < POLICIES; i++) {
        char name[32];
        snprintf(name, sizeof name, "policy-%u", i);
        struct wire match = MESSAGE(3, TEXT(1, "cluster.local/ns/team-0-prod/sa/caller-%u", i));
        struct wire wire = FIELDS(TEXT(2, "team-%u-prod", i % namespace_count), NUMBER(3, 1),
                                  wire_nest(5, wire_nest(1, wire_nest(2, match))));
        push(XDS_AUTHORIZATION, name, &wire);
    }
    struct error error;
    require(xds_resources_commit(&error), &error);
}

static struct ip ip_numbered(uint32_t number)
{
    struct ip ip;
    ip_from_bytes((const uint8_t *)&(uint32_t){htonl(number)}, sizeof number, &ip);
    return ip;
}

/* The mesh's share of one connection from pod 0 to an application, at both ends. */
static void connect_to(unsigned app, uint64_t dice)
{
    struct outbound_query query = {.source_ip = ip_numbered(FIRST_POD_IP),
                                   .destination = {ip_numbered(FIRST_VIP + app), 80},
                                   .dice = dice};
    struct route_plan plan;
    struct error error;
    const struct mesh *mesh = mesh_lock();
    query.source = mesh_find_workload(mesh, "", &query.source_ip);
    require(route_outbound(mesh, &query, &plan, &error) == REASON_NONE, &error);
    struct authz_query caller = {.identity = query.source->labels.identity,
                                 .source = query.source_ip,
                                 .destination = plan.candidates[0].authority};
    authz_check(mesh, plan.candidates[0].workload, &caller, 0);
    mesh_unlock();
    route_plan_release(&plan);
}

static void report_connection(const char *what, unsigned app)
{
    int64_t start_us = clock_read_us(CLOCK_THREAD_CPUTIME_ID);
    for (unsigned i = 0; i < CONNECTIONS; i++)
        connect_to(app, i);
    printf("%-58s %8.2f us\n", what,
           (double)(clock_read_us(CLOCK_THREAD_CPUTIME_ID) - start_us) / CONNECTIONS);
}

static atomic_bool push_is_over;
static int32_t waits_us[MOST_WAITS];
static size_t wait_count;

static void *connect_during_push(void *unused)
{
    do {
        int64_t start_us = clock_read_us(CLOCK_MONOTONIC);
        connect_to(0, wait_count);
        waits_us[wait_count++] = (int32_t)(clock_read_us(CLOCK_MONOTONIC) - start_us);
        usleep(200);
    } while (!push_is_over && wait_count < MOST_WAITS);
    return unused;
}

static int compare_waits(const void *a, const void *b)
{
    return *(const int32_t *)a - *(const int32_t *)b;
}

static double peak_resident_mib(void)
{
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    return (double)usage.ru_maxrss / 1024;
}

int main(int argc, char **argv)
{
    unsigned count = argc > 1 ? (unsigned)strtoul(argv[1], NULL, 10) : 70000;
    if (count < 10000 || count > 10000000) {
        fprintf(stderr, "usage: %s [WORKLOADS, from 10000 to 10000000]\n", argv[0]);
        return 2;
    }
    mesh_configure(
        &(struct mesh_options){.network = "", .node_name = "ip-10-0.eu-west-1.compute.internal"});
    unsigned node_count = count / PODS_PER_NODE;
    unsigned app_count = app_of(count - 1) + 1;
    double idle_mib = peak_resident_mib();

    push_service(0, NOTHING);
    push_pod(0, node_count);
    pthread_t connector;
    if (pthread_create(&connector, NULL, connect_during_push, NULL) != 0)
        return 2;
    for (unsigned pod = 1; pod < count; pod++)
        push_pod(pod, node_count);
    double workloads_mib = peak_resident_mib() - idle_mib;
    for (unsigned app = 1; app < app_count; app++)
        push_service(app, NOTHING);
    push_is_over = true;
    pthread_join(connector, NULL);
    double total_mib = peak_resident_mib() - idle_mib;
    qsort(waits_us, wait_count, sizeof *waits_us, compare_waits);

    printf("%u workloads: %.1f MiB; with their %u services: %.1f MiB\n", count, workloads_mib,
           app_count, total_mib);
    printf("push: %.2f s of CPU; the longest update, which bounds a hold of the lock: %.2f ms\n",
           (double)update_cpu_us / 1e6, (double)longest_update_cpu_us / 1e3);
    printf("%zu connections meanwhile: p50 %d us, p99 %d us, longest %d us\n", wait_count,
           waits_us[wait_count / 2], waits_us[wait_count * 99 / 100], waits_us[wait_count - 1]);

    report_connection("routing and authorizing, 10 endpoints", 1);
    report_connection("2,700 endpoints", 0);
    push_service(0, MESSAGE(8, TEXT(1, "\6\1\2\3\4"), NUMBER(2, BALANCE_FAILOVER)));
    report_connection("2,700 endpoints with locality failover", 0);
    push_policies(app_count / APPS_PER_NAMESPACE);
    report_connection("and 1,000 policies across the namespaces", 0);
    push_policies(1);
    report_connection("and all 1,000 in the destination's namespace", 0);
    return total_mib > 40.0 * count / 70000;
}
