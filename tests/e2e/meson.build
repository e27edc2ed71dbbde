executable('wasm_host', 'wasm_host.c', dependencies: core)
executable('state_host', 'state/host.c', dependencies: core)
