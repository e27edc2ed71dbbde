# scripts/assets/wasm/ builds the worker, against Debian 12's glibc. This only shows its warnings.
static_library('wasm_worker', 'worker/imports.c', 'worker/main.c', 'worker/memory.c',
  'worker/order.c', include_directories: includes)
