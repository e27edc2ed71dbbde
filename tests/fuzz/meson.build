# With libFuzzer for `make fuzz`; otherwise with a main() that replays the seeds in `make test`.
fuzzing = get_option('c_args').contains('-fsanitize=fuzzer-no-link')

fuzz_targets = []
foreach name : ['connect', 'dns', 'http', 'layer', 'multipart', 'overlaybd', 'screen', 'sni', 'wire']
  fuzz_targets += executable('fuzz_' + name, name + '.c', fuzzing ? [] : 'replay.c',
    link_args: fuzzing ? '-fsanitize=fuzzer' : [], dependencies: core)
endforeach
alias_target('fuzz-targets', fuzz_targets)
