/* A guest's network link. */
#pragma once

#include "base/error.h"

/* Gives a tap that leads nowhere: it is alone in a namespace, which ends when the tap is closed. */
int link_open_tap(struct error *err);
