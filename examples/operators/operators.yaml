# Measure tensor operators for each data type: latency, TFLOPS, and the share of the chip's rated peak.
# As written, it runs on this machine. It needs a python3 that has PyTorch or NumPy.
#   benchyard run operators.yaml
#   benchyard plot operators.yaml --y peak_percent -o peak.png
# To run it in a container on other hosts, put your own hosts under `sites`. Then:
#   benchyard run operators.yaml --site cpus
params:
  dtype: [float32, float64]
  op: [mm, add, mul, relu]
vars:
  chip: cpu
  device: cpu
  size: 512
  iterations: 20
  # The rated TFLOPS of one core. You can correct them later, and nothing is measured again.
  rated: {float32: 0.1, float64: 0.05}
env: {OMP_NUM_THREADS: 1}
inputs: [operators.py]
run: python3 operators.py ${{ op }} ${{ dtype }} --device ${{ device }} --size ${{ size }} --iterations ${{ iterations }}
timeout: 10m
repeat: 5
monitors: [{cpu: {every: 200ms}}, {memory: {every: 50ms}}]
pass_patterns: ['^agrees with the reference']
metrics:
  warm_us: {regex: '^warm (\S+) us', unit: us, better: lower}
  tflops: {regex: '(\S+) TFLOPS', unit: TFLOPS, better: higher}
  peak_percent: {expr: '100 * tflops / rated[dtype]', unit: '%', better: higher}
  cold_us: {regex: '^cold (\S+) us', unit: us, better: lower}

overrides:
  - when: site.name != 'local'
    container: {build: ., shm: 1G}
    host_setup: pip install --user -r requirements-${{ chip }}.txt
    tune: {drop_caches: true}
  - when: chip == 'a100'  # with tensor cores; for 16 bits, add --set dtype=float16,bfloat16
    vars:
      device: cuda
      size: 8192
      iterations: 200
      rated: {float16: 312, bfloat16: 312, float32: 156, float64: 19.5}
    env: {TORCH_ALLOW_TF32_CUBLAS_OVERRIDE: 1}
    resources: {gpus: 1}
    monitors: [cpu, memory, power, {gpu: {every: 200ms}}]

sites:  # used only with --site. The hosts need Docker or Podman, and sudo to drop caches
  cpus: {provider: ssh, hosts: ["node[1-2]"], sudo: true}
  gpus: {provider: ssh, hosts: ["gpu[1-2]"], sudo: true, vars: {chip: a100}}
