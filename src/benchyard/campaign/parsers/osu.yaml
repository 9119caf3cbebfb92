# The OSU micro-benchmarks. Each table is known by its header, and ends at the next line that begins with #.
metrics:
  osu_latency_us:
    within: '^# Size +(?:Avg )?Latency ?\(us\).*(?:\n(?!#).*)*'
    regex: '^(?P<message_bytes>\d+) +([\d.]+)'
    by: message_bytes
    unit: us
    better: lower
    optional: true
  osu_min_latency_us:
    within: '^# Size +Avg Latency ?\(us\) +Min Latency ?\(us\) +Max Latency ?\(us\).*(?:\n(?!#).*)*'
    regex: '^(?P<message_bytes>\d+) +[\d.]+ +([\d.]+)'
    by: message_bytes
    unit: us
    better: lower
    optional: true
  osu_max_latency_us:
    within: '^# Size +Avg Latency ?\(us\) +Min Latency ?\(us\) +Max Latency ?\(us\).*(?:\n(?!#).*)*'
    regex: '^(?P<message_bytes>\d+)(?: +[\d.]+){2} +([\d.]+)'
    by: message_bytes
    unit: us
    better: lower
    optional: true
  osu_iterations:
    within: '^# Size +Avg Latency ?\(us\) +Min Latency ?\(us\) +Max Latency ?\(us\) +Iterations.*(?:\n(?!#).*)*'
    regex: '^(?P<message_bytes>\d+)(?: +[\d.]+){3} +([\d.]+)'
    by: message_bytes
    optional: true
  osu_overall_us:
    within: '^# Size +Overall ?\(us\).*(?:\n(?!#).*)*'
    regex: '^(?P<message_bytes>\d+) +([\d.]+)'
    by: message_bytes
    unit: us
    better: lower
    optional: true
  osu_bandwidth_mb_s:
    within: '^# Size +(?:(?:Bi-)?Bandwidth ?\(MB/s\)|MB/s).*(?:\n(?!#).*)*'
    regex: '^(?P<message_bytes>\d+) +([\d.]+)'
    by: message_bytes
    unit: MB/s
    better: higher
    optional: true
  osu_messages_per_s:
    within: '^# Size +MB/s +Messages/s.*(?:\n(?!#).*)*'
    regex: '^(?P<message_bytes>\d+) +[\d.]+ +([\d.]+)'
    by: message_bytes
    unit: messages/s
    better: higher
    optional: true
  osu_barrier_us:
    within: '^# Avg Latency ?\(us\).*(?:\n(?!#).*)*'
    regex: '^ *(\d+\.\d+)'
    unit: us
    better: lower
    optional: true
  osu_barrier_min_us:
    within: '^# Avg Latency ?\(us\) +Min Latency ?\(us\) +Max Latency ?\(us\).*(?:\n(?!#).*)*'
    regex: '^ *\d+\.\d+ +([\d.]+)'
    unit: us
    better: lower
    optional: true
  osu_barrier_max_us:
    within: '^# Avg Latency ?\(us\) +Min Latency ?\(us\) +Max Latency ?\(us\).*(?:\n(?!#).*)*'
    regex: '^ *\d+\.\d+ +[\d.]+ +([\d.]+)'
    unit: us
    better: lower
    optional: true
  osu_barrier_iterations:
    within: '^# Avg Latency ?\(us\) +Min Latency ?\(us\) +Max Latency ?\(us\) +Iterations.*(?:\n(?!#).*)*'
    regex: '^ *\d+\.\d+(?: +[\d.]+){2} +([\d.]+)'
    optional: true
pass_patterns: ['^# OSU ', '^(\d+)? +\d+\.\d+( |$)']
fail_patterns: ['^\d+ +\d+\.\d+.* Fail\b', 'DATA VALIDATION ERROR']
