/* Commands that have a file of their own. Each takes the words from its own name on. */
#pragma once

#include "base/error.h"

bool status_command(int argc, char **argv, struct error *error);
/* Fails if the connection would. */
bool explain_command(int argc, char **argv, struct error *error);
bool join_command(int argc, char **argv, struct error *error);
/* Fails if a check does. */
bool doctor_command(int argc, char **argv, struct error *error);
bool watch_command(int argc, char **argv, struct error *error);
bool graph_command(int argc, char **argv, struct error *error);
bool policy_suggest_command(int argc, char **argv, struct error *error);
/* Fails if a test does, or if a past flow would be cut. */
bool policy_test_command(int argc, char **argv, struct error *error);
