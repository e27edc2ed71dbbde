/* Inflates gzip as it arrives, in constant memory. */
#pragma once

#include "http/multipart.h"

struct gunzip;

struct gunzip *gunzip_open(multipart_source *source, void *context);

/* A multipart_source itself, whose context is the gunzip. Damaged or truncated input is
 * ERROR_INVALID. */
ssize_t gunzip_read(void *context, const uint8_t **data, struct error *err);

/* *gunzip may be NULL. */
void gunzip_close(struct gunzip **gunzip);
