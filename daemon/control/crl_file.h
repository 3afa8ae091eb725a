/* Keeps the certificate store's revocation lists equal to the file that the settings name. */
#pragma once

#include "base/error.h"

/* On the control thread. Does nothing if no file is named. A missing file revokes nothing; one that
 * is malformed now is an error, and one that becomes so leaves the last lists in force. */
bool crl_file_start(struct error *error);
