/* Handing out a sandbox's tokens; govern/tokens.h says what they are. */
#pragma once

#include "service/service.h"

struct tokens {
    char access[TOKEN_SIZE];
    char traffic[TOKEN_SIZE]; /* empty unless its ports are private */
};

/* For someone who has been given the record. False if they may not act, and so get none. */
bool service_give_tokens(struct service *service, const struct principal *who,
                         const struct sandbox_record *record, struct tokens *out);
