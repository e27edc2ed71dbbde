/* All that the module can do outside its own memory. Its arguments are hostile. */
#pragma once

#include "wasmtime.h"

/* Any other import, which is the rest of WASI, traps. */
wasmtime_error_t *imports_define(wasmtime_linker_t *linker, const wasmtime_module_t *module);
