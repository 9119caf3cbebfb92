# The NCCL tests. A row has the size, count and type, then perhaps an operation and a root, and last the time, two
# bandwidths and the errors: first out of place, then in place.
metrics:
  nccl_avg_busbw_gb_s: {regex: '^# Avg bus bandwidth *: *(\S+)', unit: GB/s, better: higher}
  nccl_time_us:
    regex: '^ *(?P<message_bytes>\d+) +\d+ +[a-z]\w*(?: +[a-z]+)?(?: +-?\d+)? +(\S+)(?: +\S+){7}(?: +\d{4}-.*)? *$'
    by: message_bytes
    unit: us
    better: lower
  nccl_algbw_gb_s:
    regex: '^ *(?P<message_bytes>\d+) +\d+ +[a-z]\w*(?: +[a-z]+)?(?: +-?\d+)? +\S+ +(\S+)(?: +\S+){6}(?: +\d{4}-.*)? *$'
    by: message_bytes
    unit: GB/s
    better: higher
  nccl_busbw_gb_s:
    regex: '^ *(?P<message_bytes>\d+) +\d+ +[a-z]\w*(?: +[a-z]+)?(?: +-?\d+)?(?: +\S+){2} +(\S+)(?: +\S+){5}(?: +\d{4}-.*)? *$'
    by: message_bytes
    unit: GB/s
    better: higher
  nccl_in_place_time_us:
    regex: '^ *(?P<message_bytes>\d+) +\d+ +[a-z]\w*(?: +[a-z]+)?(?: +-?\d+)?(?: +\S+){4} +(\S+)(?: +\S+){3}(?: +\d{4}-.*)? *$'
    by: message_bytes
    unit: us
    better: lower
  nccl_in_place_busbw_gb_s:
    regex: '^ *(?P<message_bytes>\d+) +\d+ +[a-z]\w*(?: +[a-z]+)?(?: +-?\d+)?(?: +\S+){6} +(\S+) +\S+(?: +\d{4}-.*)? *$'
    by: message_bytes
    unit: GB/s
    better: higher
pass_patterns: ['^# Out of bounds values *: *0 OK']
fail_patterns: ['^# Out of bounds values.*FAILED', 'Test (NCCL|CUDA) failure']
