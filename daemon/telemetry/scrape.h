/* A copy of all series at one moment, written out a sample at a time: a full page is some 40 MB,
 * too much to make in one turn of the loop. For the control thread. */
#pragma once

#include "telemetry/page.h"

struct scrape;

/* As of the last series_refresh. NULL when out of memory. */
struct scrape *scrape_new(void);
/* Adds a little more to the page. False once there was no more. */
bool scrape_write_next(struct scrape *scrape, struct page *page);
/* About the most memory that it takes. */
size_t scrape_bytes(const struct scrape *scrape);
/* Takes NULL. */
void scrape_free(struct scrape *scrape);
