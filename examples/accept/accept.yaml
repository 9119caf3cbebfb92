# Accept a cluster: test every host and every pair, and name the bad ones.
# As written, it tests only this machine. For a cluster, add --hosts 'node[01-64]' or --site NAME.
inputs: [probe.py]
repeat: 3
timeout: 2m

tasks:
  memory:
    params: {node: {hosts: each}}
    run: python3 probe.py memory
    metrics:
      # Raise `min` to what your hardware should reach. It catches a fault that all hosts share.
      copy: {regex: 'copy (\S+)', unit: MB/s, better: higher, expect: {min: 100 MB/s}}
    overrides:
      - when: site.name != 'local'  # this machine has no peers
        metrics:
          copy: {expect: {min: 100 MB/s, value: peers, tolerance: 10%}}

  network:
    # For many hosts, take some of the pairs, as in {hosts: pairs, sample: 3000}.
    params: {"a, b": {hosts: pairs}}
    launch: per-node
    run: python3 probe.py network
    metrics:
      latency: {regex: 'latency (\S+)', unit: us, better: lower, expect: {max: 5 ms, value: peers, tolerance: 50%}}
