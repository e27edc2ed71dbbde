/*
 * Reads one repository of an OCI registry. It logs in when asked to and again when a token has
 * expired, follows redirects, and tries again after faults that may pass. It checks no digest.
 * Safe from any thread.
 *
 * What is missing is ERROR_NOT_FOUND, as is what is denied to someone with no credentials, since
 * registries do not tell the two apart. Credentials that are refused are ERROR_FORBIDDEN.
 */
#pragma once

#include "base/json.h"

#define DOCKER_HUB "docker.io"
#define REGISTRY_DOCUMENT_LIMIT (4 * MiB)

struct registry;

/* Gives DOCKER_HUB for any of its names, and any other host back. */
const char *registry_usual_host(const char *host);

/*
 * Sends nothing yet. The description holds secrets, and its members are strings:
 *
 *   url                  "https://HOST[:PORT]", or http
 *   repository           such as "library/python"
 *   username, password   optional
 *   identityToken        optional: an OAuth refresh token, as `docker login` may leave one
 *   savedFor             optional: a host, whose entry in config.json is read anew at each login
 *   named                optional: the registries that the operator has named, as for reach.h
 *   mirror               optional: the HOST[:PORT] of the operator's mirror
 *
 * Private addresses are out of reach, but for those of named registries. One of those that is
 * private itself may lead on to its private network, and the mirror anywhere.
 */
struct registry *registry_open(json_t *description, struct error *err);
void registry_close(struct registry *registry);

/* What it was opened with, still the registry's. */
json_t *registry_description(const struct registry *registry);

/* Appends a manifest or an index, named by a tag or a digest. */
int registry_read_manifest(struct registry *registry, const char *name, struct buffer *out,
                           int64_t deadline, struct error *err);

typedef int blob_sink_fn(void *context, const void *data, size_t len, struct error *err);

/*
 * Gives the sink each byte of a blob once, in order, going on from where a connection broke. A blob
 * of another size is ERROR_INVALID.
 */
int registry_stream_blob(struct registry *registry, const char *digest, uint64_t size,
                         blob_sink_fn *sink, void *context, int64_t deadline, struct error *err);

/* Fills all of out from within a blob, or fails. */
int registry_read_range(struct registry *registry, const char *digest, void *out, size_t len,
                        uint64_t offset, int64_t deadline, struct error *err);
