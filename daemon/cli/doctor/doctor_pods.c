/* The checks of one pod or one certificate. */
#include "base/file.h"
#include "capture/survey.h"
#include "cli/doctor/doctor.h"
#include "cli/print.h"
#include "io/netns.h"
#include "io/socket.h"
#include "mesh/route/route.h"

#include <sched.h>

enum {
    /* Istio's certificates are renewed at half their lives. */
    LAST_PART_OF_LIFE = 5
};

static const char capture_cure[] =
    "Under Istio, restart the pod and read istio-cni's log. Otherwise run: hboned capture install "
    "--config FILE";

static void check_capture(struct findings *findings, const struct examined_pod *pod, bool v4)
{
    const char *family = v4 ? "IPv4" : "IPv6";
    struct capture_survey survey;
    struct error error;
    if (!capture_survey_take(v4, &survey, &error))
        doctor_find(findings, GRADE_FAIL, "capture", "Run doctor as root, with NET_ADMIN", "%s: %s",
                    pod->title, error.text);
    else if (!survey.redirects_outbound)
        doctor_find(findings, GRADE_FAIL, "capture", capture_cure,
                    "%s: no rule redirects %s to port %d, so traffic leaves in plaintext",
                    pod->title, family, PORT_OUTBOUND);
    else if (pod->keeps_source && !survey.keeps_replies)
        doctor_find(findings, GRADE_FAIL, "capture", capture_cure,
                    "%s: no routing rule keeps marked %s replies inside, so inbound connections "
                    "time out",
                    pod->title, family);
    else if (!survey.redirects_inbound)
        doctor_find(
            findings, GRADE_WARN, "capture",
            "That is right for an ingress gateway. For any other pod, install the rules again",
            "%s: no rule redirects %s to port %d, so plaintext arrives past all policies",
            pod->title, family, PORT_PLAINTEXT);
    else
        doctor_find(findings, GRADE_OK, "capture", NULL, "%s: %s is captured both ways", pod->title,
                    family);
}

/* Binding without listening takes no connection from anyone. */
static void check_port(struct findings *findings, const struct examined_pod *pod, uint16_t port)
{
    union socket_address name;
    socklen_t length = address_to_socket(&(struct address){ip_wildcard(true), port}, &name);
    int fd = socket_open(&PLACE_OWN, AF_INET, SOCK_STREAM);
    bool is_free = fd >= 0 &&
                   setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) == 0 &&
                   bind(fd, &name.any, length) == 0;
    doctor_find(findings, grade_unless(is_free, GRADE_FAIL), "sockets",
                "Stop the program that has this port", "%s: port %u: %s", pod->title, port,
                is_free ? "free" : strerror(errno));
    file_close(fd);
}

static void check_inside(struct findings *findings, const struct examined_pod *pod)
{
    if (pod->has_v4)
        check_capture(findings, pod, true);
    if (pod->has_v6)
        check_capture(findings, pod, false);
    static const uint16_t ports[] = {PORT_OUTBOUND, PORT_PLAINTEXT, PORT_HBONE};
    for (size_t i = 0; !pod->is_served && i < ARRAY_LENGTH(ports); i++)
        check_port(findings, pod, ports[i]);
}

void doctor_check_pod(struct findings *findings, const struct examined_pod *pod)
{
    if (pod->namespace_fd < 0) {
        check_inside(findings, pod);
        return;
    }
    struct error error;
    int home = netns_open("/proc/self/ns/net", &error);
    if (home < 0 || setns(home, CLONE_NEWNET) != 0 || setns(pod->namespace_fd, CLONE_NEWNET) != 0) {
        doctor_find(findings, GRADE_FAIL, "capture", "Run doctor as root, with SYS_ADMIN",
                    "%s: cannot enter its namespace: %s", pod->title, strerror(errno));
    } else {
        check_inside(findings, pod);
        if (setns(home, CLONE_NEWNET) != 0)
            abort(); /* it worked a moment ago */
    }
    file_close(home);
}

void doctor_check_certificate(struct findings *findings, const char *owner, int64_t age_s,
                              int64_t left_s, const char *fault)
{
    const char *renew = "Check the clock. Replace the files, or look in the log for "
                        "why the issuer gives no new one";
    if (age_s < 0)
        doctor_find(findings, GRADE_FAIL, "certificates",
                    "Set the clock of this machine, or of the one that issued it",
                    "%s: not valid for another %s", owner, span_text(-age_s).text);
    else if (left_s <= 0)
        doctor_find(findings, GRADE_FAIL, "certificates", renew, "%s: expired %s ago", owner,
                    span_text(-left_s).text);
    else if (*fault)
        doctor_find(
            findings, GRADE_FAIL, "certificates",
            "Mend the file, or have a CA among the trusted roots issue the certificate again",
            "%s: %s", owner, fault);
    else
        doctor_find(findings,
                    grade_unless(left_s > (age_s + left_s) / LAST_PART_OF_LIFE, GRADE_WARN),
                    "certificates", renew, "%s: %s left", owner, span_text(left_s).text);
}
