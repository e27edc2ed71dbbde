executable('wasm_host', 'wasm_host.c', dependencies: core)
