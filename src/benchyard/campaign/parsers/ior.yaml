# IOR, the benchmark of parallel I/O.
metrics:
  ior_write_mib_s: {parser: ior, unit: MiB/s, better: higher, optional: true}
  ior_read_mib_s: {parser: ior, unit: MiB/s, better: higher, optional: true}
  ior_write_iops: {parser: ior, unit: IOPS, better: higher, optional: true}
  ior_read_iops: {parser: ior, unit: IOPS, better: higher, optional: true}
  ior_write_max_mib_s: {parser: ior, unit: MiB/s, better: higher, optional: true}
  ior_read_max_mib_s: {parser: ior, unit: MiB/s, better: higher, optional: true}
  # Where the output has several tests
  ior_each_write_mib_s: {parser: ior, by: ior_test, unit: MiB/s, better: higher, optional: true}
  ior_each_read_mib_s: {parser: ior, by: ior_test, unit: MiB/s, better: higher, optional: true}
  ior_each_write_iops: {parser: ior, by: ior_test, unit: IOPS, better: higher, optional: true}
  ior_each_read_iops: {parser: ior, by: ior_test, unit: IOPS, better: higher, optional: true}
  ior_each_write_max_mib_s: {parser: ior, by: ior_test, unit: MiB/s, better: higher, optional: true}
  ior_each_read_max_mib_s: {parser: ior, by: ior_test, unit: MiB/s, better: higher, optional: true}
fail_patterns:
  - '^WARNING: [Ii]ncorrect data on (read|write)'
  - '^(ior )?ERROR: '
  - '^dryRun +: 1'
