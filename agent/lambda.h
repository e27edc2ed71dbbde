/* The agent in an AWS Lambda MicroVM, where the host is reached only through a web proxy. */
#pragma once

#include "link.h"

/*
 * Returns in a child that is the first process of its own namespaces, with a socket that listens.
 * The parent ends as the child does.
 */
int lambda_move_in(struct error *err);

/* In place of link_open() and link_flush(). Each WebSocket from the host replaces the last. */
void lambda_open(struct link *link, int listener, void (*greet)(const struct greeting *greeting));
void lambda_flush(struct link *link);
