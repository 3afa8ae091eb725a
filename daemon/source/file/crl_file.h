/* Keeps the certificate store's revocation lists equal to the file that the settings name. */
#pragma once

#include "base/error.h"

/* Both are for the control thread, and do nothing if no file is named. */

/* A file that is malformed now is an error. One that is missing is not, since Istio's chart mounts
 * it from an optional ConfigMap. Either, later on, leaves the last lists in force. */
bool crl_file_start(struct error *error);
/* Loads the file once, for a configuration that promises it: it must exist. */
bool crl_file_check(struct error *error);
