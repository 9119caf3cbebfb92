# Save as .github/workflows/bench-gate.yml. It fails a pull request that is more than 5% worse than its base.
# It expects a campaign bench.yaml with a git parameter `rev`, and a repository variable BENCHYARD_SOURCE for pip.
name: Benchmark gate
on: pull_request
permissions:
  contents: read

jobs:
  gate:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 2  # HEAD is the pull request merged into its base, so HEAD^ is that base
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - name: Install benchyard
        run: pip install "$BENCHYARD_SOURCE"
        env:
          BENCHYARD_SOURCE: ${{ vars.BENCHYARD_SOURCE }}
      - name: Measure both, in turn
        run: benchyard run bench.yaml --set 'rev=HEAD^,HEAD'
      - name: Compare
        run: >
          benchyard compare bench.yaml --baseline "rev != 'HEAD'" --fail-if-worse 5%
          --format markdown >> "$GITHUB_STEP_SUMMARY"
