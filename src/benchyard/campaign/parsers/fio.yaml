# fio, with --output-format=json.
metrics:
  fio_read_kib_s: {parser: fio, by: fio_job, unit: KiB/s, better: higher, optional: true}
  fio_read_iops: {parser: fio, by: fio_job, unit: IOPS, better: higher, optional: true}
  fio_read_latency_ns: {parser: fio, by: fio_job, unit: ns, better: lower, optional: true}
  fio_read_p99_ns: {parser: fio, by: fio_job, unit: ns, better: lower, optional: true}
  fio_write_kib_s: {parser: fio, by: fio_job, unit: KiB/s, better: higher, optional: true}
  fio_write_iops: {parser: fio, by: fio_job, unit: IOPS, better: higher, optional: true}
  fio_write_latency_ns: {parser: fio, by: fio_job, unit: ns, better: lower, optional: true}
  fio_write_p99_ns: {parser: fio, by: fio_job, unit: ns, better: lower, optional: true}
  fio_trim_kib_s: {parser: fio, by: fio_job, unit: KiB/s, better: higher, optional: true}
  fio_trim_iops: {parser: fio, by: fio_job, unit: IOPS, better: higher, optional: true}
  fio_trim_latency_ns: {parser: fio, by: fio_job, unit: ns, better: lower, optional: true}
  fio_trim_p99_ns: {parser: fio, by: fio_job, unit: ns, better: lower, optional: true}
  fio_mixed_kib_s: {parser: fio, by: fio_job, unit: KiB/s, better: higher, optional: true}
  fio_mixed_iops: {parser: fio, by: fio_job, unit: IOPS, better: higher, optional: true}
  fio_mixed_latency_ns: {parser: fio, by: fio_job, unit: ns, better: lower, optional: true}
  fio_mixed_p99_ns: {parser: fio, by: fio_job, unit: ns, better: lower, optional: true}
  fio_sync_latency_ns: {parser: fio, by: fio_job, unit: ns, better: lower, optional: true}
  fio_sync_p99_ns: {parser: fio, by: fio_job, unit: ns, better: lower, optional: true}
fail_patterns: ['"error" *: *-?[1-9]']
