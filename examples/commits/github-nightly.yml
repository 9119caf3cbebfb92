# Save as .github/workflows/bench-nightly.yml. It fails while the default branch is 5% worse than it has been.
# It expects a campaign bench.yaml with a git parameter `rev`, and a machine of your own with benchyard on its PATH.
name: Nightly benchmarks
on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:
    inputs:
      accept:
        description: Accept what has become worse
        type: boolean
permissions:
  contents: read
concurrency: nightly-benchmarks

jobs:
  nightly:
    runs-on: self-hosted  # always the same machine, which also keeps the results
    steps:
      - uses: actions/checkout@v4
      - name: Measure
        run: benchyard run bench.yaml --set rev=HEAD --fresh -o ~/bench-results
      - name: Accept
        if: inputs.accept
        run: benchyard history ~/bench-results --accept
      - name: Look for changes
        run: benchyard history ~/bench-results --fail-if-worse 5% -o trend.png
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: trend
          path: trend.png
