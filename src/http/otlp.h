/* Sends the spans of base/span.h to an OpenTelemetry collector: OTLP over HTTP, in protobuf. */
#pragma once

#include "base/error.h"

struct otlp;

/*
 * Takes this process's spans from now on. `/v1/traces` is added to an endpoint that lacks it. The
 * headers, which may be NULL, are as in OTEL_EXPORTER_OTLP_HEADERS: "name=value,name=value".
 */
struct otlp *otlp_open(const char *endpoint, const char *headers, struct error *err);

/* These take NULL. The first sends what is queued, and waits a moment for that. */
void otlp_drain(struct otlp *otlp);

/* Once no request is in progress. */
void otlp_close(struct otlp *otlp);
