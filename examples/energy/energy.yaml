# Time against energy: two kernels, each with its own rank counts, at fixed frequencies and under governors.
# The hosts need cc, perf, and sudo to set frequencies and read power. Put yours under `sites`, then:
#   benchyard check energy.yaml                  says which frequencies and governors they lack
#   benchyard run energy.yaml
#   benchyard plot energy.yaml --x wall_s --y energy_j --facet kernel --where 'ranks == 4' -o energy.png
#   benchyard compare energy.yaml --baseline "speed == 'max'" --metric energy_j
# To try it here without root, and so with no tuning and perhaps no power:
#   benchyard run energy.yaml --site local --set speed=unchanged --where 'ranks <= 4'
site: rack
sites:
  rack: {provider: ssh, hosts: ["node[1-4]"], sudo: true}

tasks:
  build:
    inputs: [kernels.c]
    run: cc -O2 kernels.c -o ${{ run.dir }}/kernels

  measure:
    needs: build
    params:
      speed: [min, 2GHz, max, powersave, performance]
      kernel:
        cases:
          pi: {ranks: {from: 1, to: 8, times: 2}}  # bound by the CPU
          stencil: {ranks: [1, 4, 9]}              # bound by memory, on a square of tiles
    vars: {steps: 100, ranks_per_node: 4, pause: 5s}
    tune: {frequency: "${{ speed }}", settle: "${{ pause }}"}
    overrides:
      - when: speed == 'max'
        tune: {turbo: false}  # with turbo on, the highest frequency does not hold
      - when: speed in ['powersave', 'performance', 'ondemand', 'schedutil']
        tune: {frequency: unchanged, governor: "${{ speed }}"}
    resources: {ranks: "${{ ranks }}", nodes: "${{ ceil(ranks / ranks_per_node) }}"}
    launch: per-rank  # for the NAS benchmarks: `launch: mpi` and `parsers: [npb]`
    wrap: [perf, stat, --]  # each rank's profile ends its stderr
    run: ["${{ needs.build.dir }}/kernels", "${{ kernel }}", "${{ steps }}"]
    timeout: 10m
    repeat: 5
    monitors: [{power: {every: 200ms}}, cpu, memory, swap, disk, network]
    metrics:
      page_faults: {regex: '([\d,]+) +page-faults', take: sum}
      energy_delay: {expr: energy_j * wall_s, unit: J s, better: lower}
