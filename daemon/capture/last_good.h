/* The rules that a file last gave, kept on disk for the boot at which it is broken. They are in
 * NAME.last-good, in systemd's $STATE_DIRECTORY or else beside the file. */
#pragma once

#include "capture/rules.h"

bool last_good_save(const char *config_path, const struct rule_set *rules, struct error *error);
/* Free `out` whatever the result. With nothing saved, it succeeds and leaves `out` zeroed. */
bool last_good_load(const char *config_path, struct rule_set *out, struct error *error);
/* After the failure `error`, to which it adds what it did: installs the saved rules wherever
 * nothing is captured. With none saved it takes `otherwise`, unless that is NULL. */
void last_good_fall_back(const char *config_path, const struct rule_set *otherwise,
                         struct error *error);
