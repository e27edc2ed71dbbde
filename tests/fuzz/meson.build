# With libFuzzer for `make fuzz`; otherwise with a main() that replays the seeds in `make test`.
fuzzing = get_option('c_args').contains('-fsanitize=fuzzer-no-link')
stand_ins = {'image': ['-Wl,--wrap=fetch', '-Wl,--wrap=fetch_should_retry']}

fuzz_targets = []
foreach name : ['connect', 'dns', 'etcd', 'http', 'hub', 'image', 'layer', 'multipart', 'notebook', 'overlaybd', 'route', 'screen',
    'sni', 'state', 'stored', 'tar', 'text', 'wasm', 'websocket', 'wire']
  fuzz_targets += executable('fuzz_' + name, name + '.c', fuzzing ? [] : 'replay.c',
    link_args: [fuzzing ? '-fsanitize=fuzzer' : [], stand_ins.get(name, [])], dependencies: core)
endforeach
alias_target('fuzz-targets', fuzz_targets)
