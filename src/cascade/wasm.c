/*
 * The workers have a fixed number of seats. A worker belongs to the first tenant that it serves,
 * and is ended when another needs its seat. While the tier is in use, one spare waits with no
 * tenant.
 */
#include "cascade/wasm.h"

#include "base/agenda.h"
#include "base/clock.h"
#include "base/file.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/thread.h"
#include "cascade/wasm_image.h"

/* The next tier takes longer than this to start, so waiting this long for a seat is a gain. */
#define SEAT_WAIT (250 * MILLISECOND)

struct seat {
    bool is_held; /* by a thread, which alone may then touch the rest */
    bool has_worker;
    struct wasm_worker worker;
    char *tenant; /* NULL for a spare */
    int64_t used_at;
};

struct wasm {
    struct wasm_config config;
    char *assets;
    struct wasm_image image;
    struct agenda *agenda;
    pthread_mutex_t lock; /* guards the seats that are not held, and agenda_runs */
    pthread_cond_t released;
    bool agenda_runs;
    struct seat *seats;
};

/* How well a seat suits a tenant, from the worst. */
enum fit {
    FIT_NONE,
    FIT_ANOTHERS,
    FIT_EMPTY,
    FIT_SPARE,
    FIT_OWN
};

static enum fit fit_of(const struct seat *seat, const char *tenant)
{
    if (seat->is_held)
        return FIT_NONE;
    if (!seat->has_worker)
        return FIT_EMPTY;
    if (!seat->tenant)
        return FIT_SPARE;
    return text_equal(seat->tenant, tenant) ? FIT_OWN : FIT_ANOTHERS;
}

/* Of its own the one used last, so that the rest may end; of others', the one used longest ago. */
static struct seat *best_seat(struct wasm *wasm, const char *tenant, enum fit *out)
{
    struct seat *best = NULL;
    *out = FIT_NONE;
    for (struct seat *seat = wasm->seats; seat < wasm->seats + wasm->config.workers; seat++) {
        enum fit fit = fit_of(seat, tenant);
        if (fit > *out ||
            (best && fit == *out && (seat->used_at > best->used_at) == (fit == FIT_OWN))) {
            best = seat;
            *out = fit;
        }
    }
    return best;
}

static struct seat *hold_for_tenant(struct wasm *wasm, const char *tenant, enum fit *fit)
{
    int64_t deadline = deadline_in(SEAT_WAIT);
    LOCK(&wasm->lock);
    struct seat *seat;
    while (!(seat = best_seat(wasm, tenant, fit))) {
        if (!condition_wait(&wasm->released, &wasm->lock, deadline))
            return NULL;
    }
    seat->is_held = true;
    return seat;
}

static void vacate(struct seat *seat)
{
    if (seat->has_worker)
        wasm_worker_end(&seat->worker);
    seat->has_worker = false;
    free(take_pointer(&seat->tenant));
}

static int fill(struct wasm *wasm, struct seat *seat, struct error *err)
{
    vacate(seat);
    if (wasm_image_start_worker(&wasm->image, &wasm->config, &seat->worker, err) < 0)
        return -1;
    seat->has_worker = true;
    return 0;
}

static void release(struct wasm *wasm, struct seat *seat)
{
    LOCK(&wasm->lock);
    seat->is_held = false;
    seat->used_at = clock_now();
    pthread_cond_signal(&wasm->released);
}

/* Holds a seat whose worker is due to end. If there is none, it says when to look again. */
static struct seat *hold_idle(struct wasm *wasm, int64_t *next)
{
    int64_t now = clock_now();
    *next = NEVER;
    LOCK(&wasm->lock);
    for (struct seat *seat = wasm->seats; seat < wasm->seats + wasm->config.workers; seat++) {
        if (!seat->is_held && !seat->has_worker)
            continue;
        int64_t due = (seat->is_held ? now : seat->used_at) + wasm->config.idle;
        if (due <= now && !seat->is_held) {
            seat->is_held = true;
            return seat;
        }
        *next = MIN(*next, due);
    }
    return NULL;
}

static void end_idle_workers(void *context, const char *key)
{
    struct wasm *wasm = context;
    int64_t next;
    for (struct seat *seat; (seat = hold_idle(wasm, &next)); release(wasm, seat))
        vacate(seat);
    if (next != NEVER)
        agenda_add(wasm->agenda, "idle", end_idle_workers, next);
}

static struct seat *hold_for_spare(struct wasm *wasm)
{
    struct seat *empty = NULL;
    LOCK(&wasm->lock);
    for (struct seat *seat = wasm->seats; seat < wasm->seats + wasm->config.workers; seat++) {
        enum fit fit = fit_of(seat, "");
        if (fit == FIT_SPARE)
            return NULL;
        if (fit == FIT_EMPTY)
            empty = seat;
    }
    if (empty)
        empty->is_held = true;
    return empty;
}

static void tend(void *context, const char *key)
{
    struct wasm *wasm = context;
    struct seat *seat = hold_for_spare(wasm);
    if (seat) {
        struct error err;
        if (fill(wasm, seat, &err) < 0)
            log_warn("no spare worker for Wasmtime: %s", err.message);
        release(wasm, seat);
    }
    end_idle_workers(wasm, key);
}

/* A server that runs no cell has no thread for this. */
static void tend_soon(struct wasm *wasm)
{
    struct error err;
    LOCK(&wasm->lock);
    if (!wasm->agenda_runs && agenda_start(wasm->agenda, "wasm", 1, &err) < 0) {
        log_warn("%s", err.message);
        return;
    }
    wasm->agenda_runs = true;
    agenda_add(wasm->agenda, "tend", tend, clock_now());
}

void wasm_run(struct wasm *wasm, const struct wasm_cell *cell, struct wasm_outcome *out)
{
    *out = (struct wasm_outcome){ 0 };
    if (cell->request->len + cell->state->len > wasm->config.memory / 2) {
        wasm_give_up(out, "its variables need more memory than cascade.wasm_memory");
        return;
    }
    enum fit fit;
    struct seat *seat = hold_for_tenant(wasm, cell->tenant, &fit);
    if (!seat) {
        wasm_give_up(out, "all of cascade.wasm_workers are busy");
        return;
    }
    struct error err;
    if (fit < FIT_SPARE && fill(wasm, seat, &err) < 0) {
        wasm_give_up(out, "%s", err.message);
        release(wasm, seat);
        return;
    }
    if (fit != FIT_OWN)
        seat->tenant = xstrdup(cell->tenant);

    struct wasm_order order = { .kind = WASM_RUN,
                                .parts = { cell->request, cell->state },
                                .time = wasm->config.time,
                                .memory = wasm->config.memory,
                                .client_fd = cell->client_fd };
    if (!wasm_worker_ask(&seat->worker, &order, out))
        vacate(seat);
    release(wasm, seat);
    if (fit != FIT_OWN)
        tend_soon(wasm);
}

struct wasm *wasm_open(const struct wasm_config *config)
{
    struct wasm *wasm = xmalloc(sizeof(*wasm));
    *wasm = (struct wasm){ .config = *config,
                           .assets = xstrdup(config->assets),
                           .image.fd = -1,
                           .agenda = agenda_new(wasm),
                           .seats = xcalloc(config->workers, sizeof(struct seat)) };
    wasm->config.assets = wasm->assets;
    return wasm;
}

void wasm_close(struct wasm *wasm)
{
    agenda_stop(wasm->agenda);
    agenda_free(wasm->agenda);
    for (size_t i = 0; i < wasm->config.workers; i++)
        vacate(&wasm->seats[i]);
    close_fd(&wasm->image.fd);
    free(wasm->seats);
    free(wasm->assets);
    free(wasm);
}
