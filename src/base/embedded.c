#include "base/embedded.h"

#include "base/text.h"

const struct embedded_file *embedded_find(const struct embedded_file *table, const char *name)
{
    while (table->name && !text_equal(table->name, name))
        table++;
    return table->name ? table : NULL;
}
