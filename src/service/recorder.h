/* Puts into the audit trail what happens to sandboxes with no request: ends, pauses, refusals. */
#pragma once

#include "govern/audit.h"
#include "template/templates.h"

struct recorder;

/* With a NULL audit it gives NULL, which the others take. */
struct recorder *recorder_new(struct audit *audit);

/* For the fleet's configuration: commands may end while it is being opened. */
struct fleet_witness recorder_witness(struct recorder *recorder);

/* Before fleet_start(). Starts the trail's upkeep too. */
int recorder_start(struct recorder *recorder, struct fleet *fleet, struct templates *templates,
                   struct error *err);

/* After the fleet is closed. */
void recorder_free(struct recorder *recorder);
