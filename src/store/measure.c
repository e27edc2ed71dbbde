#include "store/measure.h"

#include <sys/stat.h>

/* The layers are the keys of an object, so each is there once. */
static void add_chain(json_t *layers, const struct chain *chain)
{
    for (size_t i = 0; i < chain->count; i++)
        json_object_set_new(layers, layer_id(chain->layers[i]), json_true());
}

static void add_snapshots(json_t *layers, struct roots *snapshots, const json_t *names)
{
    for (size_t i = 0; i < json_array_size(names); i++) {
        const char *name = json_string_value(json_array_get(names, i)) ?: "";
        AUTO_ROOT struct root *snapshot = root_get(snapshots, name, &(struct error){ 0 });
        /* The tools are everyone's. */
        for (enum role role = 0; snapshot && role < ROLE_TOOLS; role++) {
            AUTO_CHAIN struct chain chain = root_copy_chain(snapshot, role);
            add_chain(layers, &chain);
        }
    }
}

static void add_slots(json_t *layers, struct slots *slots, const json_t *names)
{
    for (size_t i = 0; i < json_array_size(names); i++) {
        const char *name = json_string_value(json_array_get(names, i)) ?: "";
        AUTO_SLOT struct slot *slot = slot_get(slots, name, &(struct error){ 0 });
        AUTO_CHAIN struct chain held = slot ? slot_copy_layers(slot) : (struct chain){ 0 };
        add_chain(layers, &held);
    }
}

uint64_t measure_layers(struct roots *snapshots, struct slots *slots, const json_t *order)
{
    AUTO_JSON json_t *own = json_object();
    AUTO_JSON json_t *shared = json_object();
    add_snapshots(own, snapshots, json_object_get(order, "snapshots"));
    add_slots(own, slots, json_object_get(order, "slots"));
    add_snapshots(shared, snapshots, json_object_get(order, "shared"));

    uint64_t bytes = 0;
    const char *id;
    json_t *unused;
    json_object_foreach (own, id, unused) {
        struct stat file;
        if (!json_object_get(shared, id) &&
            fstatat(roots_layers(snapshots)->dir, id, &file, 0) == 0)
            bytes += (uint64_t)file.st_blocks * S_BLKSIZE;
    }
    return bytes;
}
