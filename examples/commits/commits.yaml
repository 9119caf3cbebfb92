# Find the commit that made a program slower.
# It needs git and a C compiler. `benchyard init` has made a repository of 30 commits in app/.
# Compare the release with the newest commit:
#   benchyard run commits.yaml
# Search for the slow commit. One of the commits on the way does not build, and is passed over:
#   benchyard bisect commits.yaml v1.0..main
# Or measure every commit, and see where the time changed:
#   benchyard run commits.yaml --set rev=v1.0..main
#   benchyard history commits.yaml --over rev
# Try your own edits in app/ before you commit them:
#   benchyard run commits.yaml --set rev=main,worktree
params:
  rev: {git: [v1.0, main], repo: app}  # no `repo` is needed if this file is in the repository
timeout: 5m

tasks:
  build:
    run: cc -O2 ${{ rev.dir }}/primes.c -o ${{ run.dir }}/primes -lm

  bench:
    needs: build
    vars: {below: 500000}
    run: ${{ needs.build.dir }}/primes ${{ below }}
    metrics:
      divisions: {regex: '(\d+) divisions', better: lower}  # a count of work is the same on a busy machine
    warmup: 1
    repeat: 10
