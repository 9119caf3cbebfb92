# mdtest, the benchmark of a file system's metadata.
metrics:
  mdtest_ops_s: {parser: mdtest, by: mdtest_operation, unit: ops/s, better: higher, optional: true}
fail_patterns:
  - '^(ior )?ERROR: |: FAILED in \w|ERROR: verifying the data'
  - '^(ior )?WARNING: .*([Uu]nable to (create|open|read|write|stat|remove|rename) (file|dir)|\(.*\).* failed)'
