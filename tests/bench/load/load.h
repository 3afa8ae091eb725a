/* The benchmark's load generator and its server. Any failure ends the program, so that no figure
 * comes from a run that lost a connection. */
#pragma once

#include <netinet/in.h>

enum {
    BULK_CHUNK_BYTES = 256 * 1024,
    MESSAGE_BYTES = 1024,
    EVENTS_PER_WAIT = 256,
};

struct load {
    struct sockaddr_in address;
    int flows;
    double seconds;
    unsigned pause_us; /* after opening each flow */
};

/* Returns `result`, or exits with errno's text if it is negative. */
long must(long result, const char *doing);
int open_socket(void);
int open_listener(struct sockaddr_in address, int port_offset);
void watch(int poller, int fd, uint32_t events, uint32_t tag);
double now(void);
void *allocate(size_t count, size_t size);
/* Sorts the samples, and prints the line of JSON. */
void report_delays(float *samples_us, size_t kept, size_t count, double seconds);
/* Blocks, but only for the kernel's handshake with the first hop. */
int dial(const struct load *load);

/* Echoes on the address's port, and discards on the next one. Prints a line once it listens. */
void run_server(const struct load *load);
/* Copies between each redirected connection and its original destination. Likewise prints a line.
 */
void run_relay(const struct load *load);

/* Each prints a line when its flows are open, and at the end a line of JSON. */
void run_bulk(const struct load *load);
void run_echo(const struct load *load);
/* As run_echo, on flows that were opened one by one while nothing else happened. */
void run_night(const struct load *load);
void run_paced(const struct load *load);
void run_connect(const struct load *load);
/* Resets 5,000 connections a second. Its flows are a stock for when new ones come too slowly. */
void run_abort(const struct load *load);
/* Prints a line when its flows are open, and keeps them until it is killed. */
void run_hold(const struct load *load);
