# Add to .gitlab-ci.yml. Both jobs expect a campaign bench.yaml with a git parameter `rev`.

# Fails a merge request that is more than 5% worse than its base. Set the CI/CD variable BENCHYARD_SOURCE for pip.
bench-gate:
  image: python:3.12
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
  variables:
    GIT_DEPTH: "0"  # the base may be any number of commits back
  before_script:
    - pip install "$BENCHYARD_SOURCE"
  script:
    # Only a pipeline for merged results has the first of these.
    - base="${CI_MERGE_REQUEST_TARGET_BRANCH_SHA:-$CI_MERGE_REQUEST_DIFF_BASE_SHA}"
    - benchyard run bench.yaml --set "rev=$base,HEAD"
    - benchyard compare bench.yaml --baseline "rev != 'HEAD'" --fail-if-worse 5%

# Fails while the branch is 5% worse than it has been. Give the project a pipeline schedule.
bench-nightly:
  tags: [benchmarks]  # always the same machine: a shell runner with benchyard on its PATH, which keeps the results
  rules:
    - if: $CI_PIPELINE_SOURCE == "schedule"
  resource_group: nightly-benchmarks
  script:
    - benchyard run bench.yaml --set rev=HEAD --fresh -o ~/bench-results
    - benchyard history ~/bench-results --fail-if-worse 5% -o trend.png
  artifacts:
    when: always
    paths: [trend.png]
