/* The carrier: the keeper's child, which reads all bytes from pods, peers, name servers and HTTP
 * clients. It has no capability, key, token or namespace, and can open no file and make no socket.
 */
#pragma once

/* Runs until the keeper hangs up, and returns the exit status. */
int carrier_main(void);
