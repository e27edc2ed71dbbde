#include "store/foreign.h"

#include "base/text.h"
#include "store/overlaybd/disk.h"
#include "store/remote/packed.h"

static const struct foreign_kind *const kinds[] = {
    &packed_kind,
    &overlaybd_kind,
    NULL,
};

struct foreign *foreign_open(struct outside *outside, const json_t *description,
                             struct extents *index, struct error *err)
{
    const char *name = json_get_text(description, "kind", "");
    for (const struct foreign_kind *const *kind = kinds; *kind; kind++) {
        if (!text_equal((*kind)->name, name))
            continue;
        struct foreign *layer = (*kind)->open(outside, description, index, err);
        if (layer)
            layer->kind = *kind;
        return layer;
    }
    error_fill(err, ERROR_UNSUPPORTED, "it is of the kind \"%.50s\", which needs a newer Ramet",
               name);
    return NULL;
}
