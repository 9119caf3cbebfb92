# The client of iperf3.
metrics:
  iperf3_mbit_s: {parser: iperf3, unit: Mbit/s, better: higher, optional: true}
  iperf3_reverse_mbit_s: {parser: iperf3, unit: Mbit/s, better: higher, optional: true}
  iperf3_sent_mbit_s: {parser: iperf3, unit: Mbit/s, better: higher, optional: true}
  iperf3_retransmits: {parser: iperf3, better: lower, optional: true}
  iperf3_jitter_ms: {parser: iperf3, unit: ms, better: lower, optional: true}
  iperf3_lost_percent: {parser: iperf3, unit: '%', better: lower, optional: true}
  # Where the output has several tests
  iperf3_each_mbit_s: {parser: iperf3, by: iperf3_test, unit: Mbit/s, better: higher, optional: true}
  iperf3_each_reverse_mbit_s: {parser: iperf3, by: iperf3_test, unit: Mbit/s, better: higher, optional: true}
  iperf3_each_sent_mbit_s: {parser: iperf3, by: iperf3_test, unit: Mbit/s, better: higher, optional: true}
  iperf3_each_retransmits: {parser: iperf3, by: iperf3_test, better: lower, optional: true}
  iperf3_each_jitter_ms: {parser: iperf3, by: iperf3_test, unit: ms, better: lower, optional: true}
  iperf3_each_lost_percent: {parser: iperf3, by: iperf3_test, unit: '%', better: lower, optional: true}
fail_patterns:
  - 'iperf3: (error - |interrupt - the client)'
