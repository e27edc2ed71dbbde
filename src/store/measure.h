#pragma once

#include "store/slot.h"

/* Answers the order that store_measure() sends. What has gone meanwhile counts for nothing. */
uint64_t measure_layers(struct roots *snapshots, struct slots *slots, const json_t *order);
