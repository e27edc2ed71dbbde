/*
 * Disk space that is set aside for the catalog, so that on a full disk a deletion can be recorded.
 * It is a file of no content. Not safe from several threads at once.
 */
#pragma once

#include <stdbool.h>

struct reserve {
    int fd; /* -1 if there is none, which is no fault */
    bool whole;
};

/* On a full disk it gives up enough for a server to start. */
void reserve_open(struct reserve *reserve, const char *data_dir);

/* Moves a little of the space to the end of a file. False if none is left. */
bool reserve_spend(struct reserve *reserve, int file);

/* Takes back what was spent, once the disk has room for more than that. */
void reserve_refill(struct reserve *reserve);
