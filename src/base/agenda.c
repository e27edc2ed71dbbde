#include "base/agenda.h"

#include "base/clock.h"
#include "base/map.h"
#include "base/memory.h"
#include "base/thread.h"

struct item {
    char *key;
    agenda_fn *run;
    int64_t deadline;
    size_t place;
};

struct agenda {
    void *context;
    pthread_t *threads;
    size_t thread_count;

    pthread_mutex_t lock; /* all below */
    pthread_cond_t changed;
    bool stopping;
    struct map items;
    struct item **heap; /* of items.count, the earliest first */
    size_t capacity;
};

static void put(struct agenda *agenda, struct item *item, size_t place)
{
    agenda->heap[place] = item;
    item->place = place;
}

/* Fills a vacant place of the heap with an item, which may belong above it or below. */
static void settle(struct agenda *agenda, struct item *item, size_t place)
{
    struct item **heap = agenda->heap;
    for (; place > 0 && heap[(place - 1) / 2]->deadline > item->deadline; place = (place - 1) / 2)
        put(agenda, heap[(place - 1) / 2], place);
    for (size_t child; (child = 2 * place + 1) < agenda->items.count; place = child) {
        if (child + 1 < agenda->items.count && heap[child + 1]->deadline < heap[child]->deadline)
            child++;
        if (heap[child]->deadline >= item->deadline)
            break;
        put(agenda, heap[child], place);
    }
    put(agenda, item, place);
}

static struct item *take(struct agenda *agenda, const char *key)
{
    struct item *item = map_remove(&agenda->items, key);
    if (item && item->place < agenda->items.count)
        settle(agenda, agenda->heap[agenda->items.count], item->place);
    return item;
}

static void item_free(struct item *item)
{
    if (item)
        free(item->key);
    free(item);
}

static struct item *await_due(struct agenda *agenda)
{
    LOCK(&agenda->lock);
    while (!agenda->stopping) {
        int64_t next = agenda->items.count ? agenda->heap[0]->deadline : NEVER;
        if (next <= clock_now()) {
            pthread_cond_signal(&agenda->changed); /* for another to watch the rest */
            return take(agenda, agenda->heap[0]->key);
        }
        condition_wait(&agenda->changed, &agenda->lock, next);
    }
    return NULL;
}

static void work(void *pointer)
{
    struct agenda *agenda = pointer;
    for (struct item *item; (item = await_due(agenda)); item_free(item))
        item->run(agenda->context, item->key);
}

struct agenda *agenda_new(void *context)
{
    struct agenda *agenda = xcalloc(1, sizeof(*agenda));
    agenda->context = context;
    return agenda;
}

int agenda_start(struct agenda *agenda, const char *name, size_t threads, struct error *err)
{
    agenda->threads = xcalloc(threads, sizeof(*agenda->threads));
    for (; agenda->thread_count < threads; agenda->thread_count++) {
        if (thread_start(&agenda->threads[agenda->thread_count], name, work, agenda, err) < 0)
            return -1;
    }
    return 0;
}

void agenda_add(struct agenda *agenda, const char *key, agenda_fn *run, int64_t deadline)
{
    LOCK(&agenda->lock);
    struct item *item = map_get(&agenda->items, key);
    if (item && item->deadline <= deadline)
        return;
    if (!item) {
        if (agenda->items.count == agenda->capacity) {
            agenda->capacity = MAX(2 * agenda->capacity, 16);
            agenda->heap = xreallocarray(agenda->heap, agenda->capacity, sizeof(struct item *));
        }
        item = xmalloc(sizeof(*item));
        *item = (struct item){ .key = xstrdup(key), .place = agenda->items.count };
        map_put(&agenda->items, item->key, item);
    }
    item->run = run;
    item->deadline = deadline;
    settle(agenda, item, item->place);
    if (item->place == 0)
        pthread_cond_signal(&agenda->changed);
}

void agenda_cancel(struct agenda *agenda, const char *key)
{
    LOCK(&agenda->lock);
    item_free(take(agenda, key));
}

void agenda_stop(struct agenda *agenda)
{
    {
        LOCK(&agenda->lock);
        agenda->stopping = true;
        pthread_cond_broadcast(&agenda->changed);
    }
    while (agenda->thread_count > 0)
        pthread_join(agenda->threads[--agenda->thread_count], NULL);
}

void agenda_free(struct agenda *agenda)
{
    agenda_stop(agenda);
    for (size_t i = 0; i < agenda->items.count; i++)
        item_free(agenda->heap[i]);
    map_free(&agenda->items);
    free(agenda->heap);
    free(agenda->threads);
    free(agenda);
}
