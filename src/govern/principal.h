/* Who is behind a request, and what that allows. */
#pragma once

#include "catalog/records.h"

enum permission {
    MAY_VIEW,
    MAY_ACT, /* on sandboxes and templates; only this gets tokens and the values of variables */
    MAY_APPROVE,
    MAY_ADMINISTER, /* one's own tenant */
    MAY_OPERATE,    /* the node */
};

const char *permission_name(enum permission permission);

#define OPERATOR_KEY_ID "operator"

struct principal {
    char tenant[TENANT_SIZE];
    char key_id[ID_SIZE];
    enum key_role role;
    bool is_operator; /* the node's own key: an admin of DEFAULT_TENANT, who sees every tenant */
};

extern const struct principal principal_operator;

bool principal_may(const struct principal *who, enum permission permission);

/* The same, as ERROR_FORBIDDEN with the reason. */
int principal_require(const struct principal *who, enum permission permission, struct error *err);

bool principal_sees(const struct principal *who, const char *tenant);

/* The same for a name that a client sent: ERROR_NOT_FOUND, or ERROR_INVALID if it is no name. */
int principal_reach(const struct principal *who, const char *tenant, struct error *err);

/*
 * Narrows a list. *tenant is the one that was asked for, or NULL or empty. It becomes the one to
 * list, which may point into `who`, or NULL for all. Fails as principal_reach() does.
 */
int principal_scope(const struct principal *who, const char **tenant, struct error *err);
