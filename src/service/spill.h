/* Whether a new sandbox starts on the fleet or on Lambda. docs/lambda.md has the rules. */
#pragma once

#include "service/internal.h"

int spill_check_metadata(const json_t *metadata, struct error *err);

/* As sandbox_create(), for a sandbox of this template. */
struct sandbox *spill_create(struct service *service, const struct template_record *from,
                             struct snapshot *snapshot, const struct sandbox_origin *origin,
                             struct error *err);
