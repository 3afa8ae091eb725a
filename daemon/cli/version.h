#pragma once

/* Prints the version, and then a line of "NAME VERSION" for each library that is linked. */
void version_print(void);
