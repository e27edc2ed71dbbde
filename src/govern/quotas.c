/* The rate of creates is a leaky bucket that holds one second's worth. */
#include "govern/quotas.h"

#include <inttypes.h>

#include "base/clock.h"
#include "base/map.h"
#include "base/memory.h"
#include "base/thread.h"

#define UNLIMITED (-1)

struct account {
    char tenant[TENANT_SIZE];
    struct amounts limits;
    struct amounts held;
    int64_t leaked_at; /* from when the next create is on its way back */
};

struct quotas {
    pthread_mutex_t lock;
    struct map accounts;
};

const char *quota_name(enum quota quota)
{
    static const char *const names[QUOTA_COUNT] = {
        [QUOTA_SANDBOXES] = "sandboxes", [QUOTA_MEMORY] = "memoryMB",
        [QUOTA_DISK] = "diskMB",         [QUOTA_CREATES] = "createsPerSecond",
        [QUOTA_MICROVMS] = "microVMs",
    };
    return names[quota];
}

struct amounts amounts_at_rest(const struct shape *shape)
{
    return (struct amounts){ { [QUOTA_DISK] = (int64_t)(shape->disk / MiB) } };
}

struct amounts amounts_to_run(const struct shape *shape)
{
    return (struct amounts){
        { [QUOTA_SANDBOXES] = 1, [QUOTA_MEMORY] = (int64_t)(shape->memory / MiB) }
    };
}

struct amounts amounts_to_start(const struct shape *shape)
{
    struct amounts amounts = amounts_to_run(shape);
    amounts.of[QUOTA_DISK] = amounts_at_rest(shape).of[QUOTA_DISK];
    amounts.of[QUOTA_CREATES] = 1;
    return amounts;
}

struct quotas *quotas_new(void)
{
    return xcalloc(1, sizeof(struct quotas));
}

void quotas_free(struct quotas *quotas)
{
    if (!quotas)
        return;
    AUTO_FREE void **accounts = map_values(&quotas->accounts);
    size_t count = quotas->accounts.count;
    map_free(&quotas->accounts);
    for (size_t i = 0; i < count; i++)
        free(accounts[i]);
    free(quotas);
}

static void set_limits(struct account *account, const json_t *limits)
{
    for (enum quota quota = 0; quota < QUOTA_COUNT; quota++) {
        const json_t *limit = json_object_get(limits, quota_name(quota));
        account->limits.of[quota] = json_is_integer(limit) ? json_integer_value(limit) : UNLIMITED;
    }
}

static void leak(struct account *account)
{
    int64_t rate = account->limits.of[QUOTA_CREATES], *held = &account->held.of[QUOTA_CREATES];
    int64_t now = clock_now();
    int64_t interval = MAX(SECOND / MAX(rate, 1), 1);
    int64_t leaked = rate > 0 ? (now - account->leaked_at) / interval : *held;
    account->leaked_at = leaked < *held ? account->leaked_at + leaked * interval : now;
    *held = MIN(MAX(*held - leaked, 0), MAX(rate, 0));
}

/* With the lock held. */
static struct account *account_of(struct quotas *quotas, const char *tenant)
{
    struct account *account = map_get(&quotas->accounts, tenant);
    if (!account) {
        account = xcalloc(1, sizeof(*account));
        TEXT_COPY(account->tenant, tenant);
        set_limits(account, NULL);
        map_put(&quotas->accounts, account->tenant, account);
    }
    leak(account);
    return account;
}

void quotas_limit(struct quotas *quotas, const char *tenant, const json_t *limits)
{
    LOCK(&quotas->lock);
    set_limits(account_of(quotas, tenant), limits);
}

static int check(const struct account *account, struct amounts amounts, struct error *err)
{
    for (enum quota quota = 0; quota < QUOTA_COUNT; quota++) {
        int64_t limit = account->limits.of[quota], held = account->held.of[quota];
        if (limit != UNLIMITED && amounts.of[quota] > 0 && held + amounts.of[quota] > limit)
            return error_set(err, ERROR_EXHAUSTED,
                             "the quota \"%s\" of tenant \"%s\" is %" PRId64
                             ": it has used %" PRId64 ", and this needs %" PRId64,
                             quota_name(quota), account->tenant, limit, held, amounts.of[quota]);
    }
    return 0;
}

static void add(struct account *account, struct amounts amounts, int sign)
{
    for (enum quota quota = 0; quota < QUOTA_COUNT; quota++)
        account->held.of[quota] += sign * amounts.of[quota];
}

int quotas_take(struct quotas *quotas, const char *tenant, struct amounts amounts,
                struct error *err)
{
    LOCK(&quotas->lock);
    struct account *account = account_of(quotas, tenant);
    if (check(account, amounts, err) < 0)
        return -1;
    add(account, amounts, 1);
    return 0;
}

int quotas_check(struct quotas *quotas, const char *tenant, struct amounts amounts,
                 struct error *err)
{
    LOCK(&quotas->lock);
    return check(account_of(quotas, tenant), amounts, err);
}

void quotas_count(struct quotas *quotas, const char *tenant, struct amounts amounts)
{
    LOCK(&quotas->lock);
    add(account_of(quotas, tenant), amounts, 1);
}

void quotas_give_back(struct quotas *quotas, const char *tenant, struct amounts amounts)
{
    LOCK(&quotas->lock);
    add(account_of(quotas, tenant), amounts, -1);
}

struct amounts quotas_held(struct quotas *quotas, const char *tenant)
{
    LOCK(&quotas->lock);
    return account_of(quotas, tenant)->held;
}
