#include "runtime/lambda.h"

#include "base/clock.h"
#include "base/memory.h"
#include "base/thread.h"
#include "http/tls.h"
#include "runtime/lambda_ledger.h"
#include "runtime/lambda_tunnel.h"
#include "wire/lambda.h"

#define CALL_PATIENCE (20 * SECOND)
#define AUTOPSY_PATIENCE (3 * SECOND)
#define POLL_INTERVAL (100 * MILLISECOND)
#define DIAL_PATIENCE (10 * SECOND)
#define DIAL_ATTEMPTS 5
#define TOKEN_MINUTES 60
#define TOKEN_RENEWAL (50 * 60 * SECOND)

/* Only for when its server has gone: AWS would take a guest that computes for an idle one. */
#define FORSAKEN_SECONDS 900

#define CONNECTOR(name) "network-connector:aws-network-connector:" name

struct lambda {
    struct runtime base;
    struct lambda_config config;
    struct lambda_api *api; /* NULL unless it is configured and probed */
    struct tls_client *tls;
    struct lambda_ledger *ledger;
};

struct microvm {
    struct machine base;
    struct lambda *lambda;
    char name[ID_SIZE];
    json_t *entry; /* in the ledger */
    char *token;
    int64_t token_stale_at;
    atomic_bool killed;

    pthread_mutex_t lock; /* the pointer below, for kill() */
    struct tunnel *tunnel;
};

static struct lambda *lambda_of(struct runtime *runtime)
{
    return CONTAINER_OF(runtime, struct lambda, base);
}

static struct microvm *microvm_of(struct machine *machine)
{
    return CONTAINER_OF(machine, struct microvm, base);
}

/* The runtime */

static struct runtime *lambda_open(const struct runtime_config *config, const struct host_cpu *cpu)
{
    struct lambda *lambda = xmalloc(sizeof(*lambda));
    *lambda = (struct lambda){ .base.ops = &lambda_ops, .config = config->lambda };
    return &lambda->base;
}

static int open_ledger(struct lambda *lambda, struct error *err)
{
    if (!lambda->ledger)
        lambda->ledger =
            lambda_ledger_open(lambda->config.folder, lambda->api, lambda->config.limit, err);
    return lambda->ledger ? 0 : -1;
}

/* It sends nothing: AWS being out of reach must not keep a server from starting. */
static int lambda_probe(struct runtime *runtime, struct error *err)
{
    struct lambda *lambda = lambda_of(runtime);
    const char *image = lambda->config.image;
    if (!image)
        return error_set(err, ERROR_UNSUPPORTED, "spill.image is not set");
    if (!text_after(image, "arn:") || !strstr(image, ":microvm-image:"))
        return error_set(err, ERROR_INVALID,
                         "spill.image takes the ARN that `ramet lambda publish` prints, not "
                         "\"%.200s\"",
                         image);
    if (!(lambda->api = lambda_api_open(&lambda->config.account, err)) ||
        !(lambda->tls = tls_client_open(NULL, NULL, NULL, err)) || open_ledger(lambda, err) < 0)
        return -1;
    runtime->needs = json_pack("{ss}", "runtime", lambda_ops.name);
    runtime->notice = xstrdup("the lambda runtime has not been run against AWS, only against a "
                              "stand-in: try it before you rely on it");
    return 0;
}

static void lambda_close(struct runtime *runtime)
{
    struct lambda *lambda = lambda_of(runtime);
    lambda_ledger_close(lambda->ledger);
    tls_client_close(lambda->tls);
    lambda_api_close(lambda->api);
    free(lambda);
}

static void lambda_sweep(struct runtime *runtime, const struct strings *keep)
{
    struct lambda *lambda = lambda_of(runtime);
    if (lambda->api)
        lambda_ledger_sweep(lambda->ledger, keep);
}

/* Its machines */

static struct machine *wrap(struct lambda *lambda, const char *name, json_t *entry)
{
    if (!entry)
        return NULL;
    struct microvm *vm = xmalloc(sizeof(*vm));
    *vm = (struct microvm){ .base.ops = &lambda_ops, .lambda = lambda, .entry = entry };
    TEXT_COPY(vm->name, name);
    return &vm->base;
}

static struct machine *lambda_spawn(struct runtime *runtime, const struct machine_spec *spec,
                                    struct error *err)
{
    struct lambda *lambda = lambda_of(runtime);
    AUTO_FREE char *ingress = lambda_api_name(lambda->api, CONNECTOR("ALL_INGRESS"));
    AUTO_FREE char *internet = lambda_api_name(lambda->api, CONNECTOR("INTERNET_EGRESS"));
    /* With no connector at all it would have the internet. */
    const char *egress = spec->offline ? lambda->config.offline_connector : internet;
    if (!egress) {
        error_fill(err, ERROR_INVALID,
                   "without spill.offline_connector it would reach the internet");
        return NULL;
    }
    char secret[LAMBDA_SECRET_SIZE];
    random_hex(secret, sizeof(secret));
    json_int_t seconds = LAMBDA_LIFETIME / SECOND;
    /* It is given no execution role, whose credentials the guest could read. */
    AUTO_JSON json_t *request =
        json_pack("{so ss ss sI s[o] s[o] s{si sI sb} s{s{}}}", "imageIdentifier",
                  json_text(lambda->config.image), "clientToken", spec->name, "runHookPayload",
                  secret, "maximumDurationInSeconds", seconds, "ingressNetworkConnectors",
                  json_text(ingress), "egressNetworkConnectors", json_text(egress), "idlePolicy",
                  "maxIdleDurationSeconds", FORSAKEN_SECONDS, "suspendedDurationSeconds", seconds,
                  "autoResumeEnabled", false, "logging", "disabled");
    return wrap(
        lambda, spec->name,
        lambda_ledger_run(lambda->ledger, spec->name, request, deadline_in(CALL_PATIENCE), err));
}

/* Even with no settings, so that a server which lacks them loses nothing. */
static struct machine *lambda_adopt(struct runtime *runtime, const json_t *description,
                                    struct error *err)
{
    struct lambda *lambda = lambda_of(runtime);
    const char *name = json_get_text(description, "name", "");
    static pthread_mutex_t opening;
    LOCK(&opening);
    if (open_ledger(lambda, err) < 0)
        return NULL;
    return wrap(lambda, name, lambda_ledger_read(lambda->ledger, name, err));
}

static json_t *lambda_describe(struct machine *machine)
{
    struct microvm *vm = microvm_of(machine);
    return json_pack("{ss s{ss} sO sO}", "name", vm->name, "needs", "runtime", lambda_ops.name,
                     "microvmId", json_object_get(vm->entry, "microvmId"), "endsAt",
                     json_object_get(vm->entry, "endsAt"));
}

static json_t *call_on(struct microvm *vm, struct lambda_call call, struct error *err)
{
    if (!vm->lambda->api) {
        error_fill(err, ERROR_UNAVAILABLE, "it is on Lambda, and spill.image is not set");
        return NULL;
    }
    call.collection = "microvms";
    call.id = json_get_text(vm->entry, "microvmId", "");
    call.cancelled = &vm->killed;
    return lambda_api_call(vm->lambda->api, &call, err);
}

/* A new string. One that is over is ERROR_SANDBOX_GONE. */
static char *read_state(struct microvm *vm, int64_t deadline, struct error *err)
{
    AUTO_JSON json_t *reply =
        call_on(vm, (struct lambda_call){ LAMBDA_GET, "GET", .deadline = deadline }, err);
    const char *state = json_get_text(reply, "state", "");
    if (reply && !text_after(state, "TERMINAT"))
        return xstrdup(state);
    if (reply)
        error_fill(err, ERROR_SANDBOX_GONE, "Lambda has ended its MicroVM: %.300s",
                   json_get_text(reply, "stateReason", "it gives no reason"));
    else if (err->kind == ERROR_NOT_FOUND)
        error_fill(err, ERROR_SANDBOX_GONE, "Lambda no longer knows its MicroVM");
    return NULL;
}

/* A refusal may only mean that the state has changed meanwhile, so the next look decides. */
static int lambda_run(struct machine *machine, struct error *err)
{
    struct microvm *vm = microvm_of(machine);
    for (int64_t deadline = deadline_in(CALL_PATIENCE);; clock_sleep(POLL_INTERVAL)) {
        AUTO_FREE char *state = read_state(vm, deadline, err);
        if (!state || text_equal(state, "RUNNING"))
            return state ? 0 : -1;
        if (deadline_in(2 * POLL_INTERVAL) > deadline)
            return error_set(err, ERROR_UNAVAILABLE, "its MicroVM is still %.40s", state);
        if (!text_equal(state, "SUSPENDED"))
            continue;
        AUTO_JSON json_t *reply = call_on(
            vm,
            (struct lambda_call){ LAMBDA_RESUME, "POST", .action = "resume", .deadline = deadline },
            err);
        if (!reply && err->kind != ERROR_INVALID && err->kind != ERROR_CONFLICT)
            return -1;
    }
}

static void swap_tunnel(struct microvm *vm, struct tunnel *tunnel)
{
    struct tunnel *old = vm->tunnel;
    {
        LOCK(&vm->lock);
        vm->tunnel = tunnel;
        if (vm->killed)
            tunnel_cut(tunnel);
    }
    tunnel_close(old);
}

static int renew_token(struct microvm *vm, int64_t deadline, struct error *err)
{
    if (vm->token && clock_now() < vm->token_stale_at)
        return 0;
    AUTO_JSON json_t *body = json_pack("{si s[{si}]}", "expirationInMinutes", TOKEN_MINUTES,
                                       "allowedPorts", "port", LAMBDA_AGENT_PORT);
    struct lambda_call call = { LAMBDA_TOKEN, "POST", .action = "auth-token", .body = body,
                                .deadline = deadline };
    AUTO_JSON json_t *reply = call_on(vm, call, err);
    if (!reply)
        return -1;
    const char *token = json_get_text(json_object_get(reply, "authToken"), "X-aws-proxy-auth", "");
    if (!*token || strpbrk(token, "\r\n"))
        return error_set(err, ERROR_UNAVAILABLE, "Lambda's answer has no token for its proxy");
    free(vm->token);
    vm->token = xstrdup(token);
    vm->token_stale_at = deadline_in(TOKEN_RENEWAL);
    return 0;
}

static int lambda_connect(struct machine *machine, int64_t deadline, struct error *err)
{
    struct microvm *vm = microvm_of(machine);
    const json_t *request = json_object_get(vm->entry, "request");
    swap_tunnel(vm, NULL);
    for (int attempt = 1; renew_token(vm, deadline, err) == 0; attempt++) {
        struct tunnel_target target = { json_get_text(vm->entry, "endpoint", ""), vm->token,
                                        json_get_text(request, "runHookPayload", ""),
                                        vm->lambda->tls };
        int64_t patience = deadline_in(DIAL_PATIENCE);
        swap_tunnel(vm, tunnel_open(&target, MIN(deadline, patience), err));
        if (vm->tunnel)
            return tunnel_socket(vm->tunnel);
        if (err->kind == ERROR_FORBIDDEN)
            vm->token_stale_at = 0;
        if (vm->killed || attempt == DIAL_ATTEMPTS || clock_now() > deadline)
            break;
        clock_sleep(attempt * POLL_INTERVAL);
    }
    return -1;
}

static int lambda_stop(struct machine *machine, struct error *err)
{
    struct microvm *vm = microvm_of(machine);
    swap_tunnel(vm, NULL);
    struct lambda_call call = { LAMBDA_SUSPEND, "POST", .action = "suspend",
                                .deadline = deadline_in(CALL_PATIENCE) };
    AUTO_JSON json_t *reply = call_on(vm, call, err);
    return reply ? 0 : -1;
}

static struct machine_logs lambda_read_logs(struct machine *machine)
{
    return (struct machine_logs){ xstrdup(""), xstrdup("") };
}

static bool lambda_check_up(struct machine *machine)
{
    return false;
}

static enum end_reason lambda_autopsy(struct machine *machine, struct buffer *detail)
{
    struct error err;
    AUTO_FREE char *state = read_state(microvm_of(machine), deadline_in(AUTOPSY_PATIENCE), &err);
    if (state || err.kind != ERROR_SANDBOX_GONE)
        return END_NONE;
    buffer_append_text(detail, err.message);
    return END_HOST_FAULT;
}

static void lambda_kill(struct machine *machine)
{
    struct microvm *vm = microvm_of(machine);
    LOCK(&vm->lock);
    vm->killed = true;
    tunnel_cut(vm->tunnel);
}

static void lambda_detach(struct machine *machine)
{
    struct microvm *vm = microvm_of(machine);
    tunnel_close(vm->tunnel);
    json_decref(vm->entry);
    free(vm->token);
    free(vm);
}

static void lambda_destroy(struct machine *machine)
{
    struct microvm *vm = microvm_of(machine);
    lambda_ledger_end(vm->lambda->ledger, vm->name);
    lambda_detach(machine);
}

const struct runtime_ops lambda_ops = {
    .name = "lambda",
    .is_remote = true,
    .wakes_uncaptured = true,
    .open = lambda_open,
    .probe = lambda_probe,
    .close = lambda_close,
    .spawn = lambda_spawn,
    .adopt = lambda_adopt,
    .sweep = lambda_sweep,
    .describe = lambda_describe,
    .run = lambda_run,
    .connect = lambda_connect,
    .stop = lambda_stop,
    .read_logs = lambda_read_logs,
    .check_up = lambda_check_up,
    .autopsy = lambda_autopsy,
    .kill = lambda_kill,
    .destroy = lambda_destroy,
    .detach = lambda_detach,
};
