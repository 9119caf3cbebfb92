# Weigh time against energy, for two kernels at several CPU frequencies.
# It needs cc and perf. As written, it runs on this machine and leaves the frequency alone.
# Energy is measured only if you may read the machine's power meter.
#   benchyard run energy.yaml
# To set frequencies, put hosts on which you have sudo under `sites`. `check` says what they lack.
#   benchyard check --site rack energy.yaml
#   benchyard run energy.yaml --site rack --set speed=min,2GHz,max,powersave,performance
#   benchyard plot energy.yaml --x wall_s --y energy_j --facet kernel --where 'ranks == 4' -o energy.png
#   benchyard compare energy.yaml --baseline "speed == 'max'" --metric energy_j
sites:  # used only with --site
  rack: {provider: ssh, hosts: ["node[1-4]"], sudo: true, vars: {pause: 5s}}

tasks:
  build:
    inputs: [kernels.c]
    run: cc -O2 kernels.c -o ${{ run.dir }}/kernels

  measure:
    needs: build
    params:
      speed: [unchanged]  # a frequency or a governor
      kernel:
        cases:
          pi: {ranks: {from: 1, to: 8, times: 2}}  # limited by the CPU
          stencil: {ranks: [1, 4, 9]}              # limited by memory; the ranks must form a square
    # `pause` lets the host cool before each run. A point that needs more hosts than there are is skipped.
    vars: {steps: 100, ranks_per_node: 4, pause: 100ms}
    tune: {frequency: "${{ speed }}", settle: "${{ pause }}"}
    overrides:
      - when: speed == 'max'
        tune: {turbo: false}  # with turbo on, the highest frequency does not hold
      - when: speed in ['powersave', 'performance', 'ondemand', 'schedutil']
        tune: {frequency: unchanged, governor: "${{ speed }}"}
    resources: {ranks: "${{ ranks }}", nodes: "${{ ceil(ranks / ranks_per_node) }}"}
    launch: per-rank  # for the NAS benchmarks: `launch: mpi` and `parsers: [npb]`
    wrap: [perf, stat, --]  # perf writes each rank's counts to its stderr
    run: ["${{ needs.build.dir }}/kernels", "${{ kernel }}", "${{ steps }}"]
    timeout: 10m
    repeat: 5
    monitors: [{power: {every: 200ms}}, cpu, memory, swap, disk, network]
    metrics:
      page_faults: {regex: '([\d,]+) +page-faults', take: sum}
      energy_delay: {expr: energy_j * wall_s, unit: J s, better: lower}
