# Which commit made it slower? Git revisions as a parameter, in a small repository of 30 commits.
# It needs git and a C compiler. `benchyard init` has made the repository in app/, with make_repository.py.
#   benchyard run commits.yaml                            the release against the newest commit
#   benchyard bisect commits.yaml v1.0..main              find the commit; one on the way does not build
#   benchyard run commits.yaml --set rev=v1.0..main       or measure every commit,
#   benchyard history commits.yaml --over rev             and see where it changed
#   benchyard run commits.yaml --set rev=main,worktree    your own edits in app/, before you commit them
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
