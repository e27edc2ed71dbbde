#pragma once

#include "cli/config.h"
#include "runtime/lambda_api.h"

/* From the settings and the usual AWS variables, both of which it borrows from. */
struct lambda_account lambda_account_of(const struct config *config);
