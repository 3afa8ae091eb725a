/* The folder that trustBundles names. For the control thread only. */
#pragma once

#include "base/error.h"

/* Both fail if the folder, or a bundle in it, cannot be used. With no folder set, they do nothing.
 */
bool bundle_folder_check(struct error *error);
/* Puts the bundles to use, and follows their changes. */
bool bundle_folder_start(struct error *error);
