"""A small valid file for each importer."""

TESTRC = r"""# Two sets
declare -a enabled_sets=(
    "disk"  # first
    "store"
)
disk="$(cat <<-EOM
    config_worlds=1x1,1x2
    training pytorch - /data/imagenet 64 fp16 2 0 -
    -        dali-cpu - /data/imagenet 64 fp16 2 0 -
EOM
)"
store="$(cat <<-EOM
    config_worlds=1x2
    config_fillorder=depthfirst
    config_testloaders=true
    config_gate=http://gate.invalid:80
    config_shards=\"a-{00..09}.tar\"
    inference webdataset gate bucket 32 none 1 10 shards
EOM
)"
"""

HOST = """FLAGPERF_PATH: "/srv/operation"
VENDOR: "iluvatar"
HOSTS: ["one.invalid", "two.invalid"]
SSH_PORT: "2222"
SHM_SIZE: "32G"
DEVICE: 1
ACCE_CONTAINER_OPT: " --device=/dev/a -e 'A=b c'"
CLEAR_CACHES: True
CASES:
    "mm:FP16:312:nativetorch:X1": "torch1"
    "mm:FP32:19.5:flaggems:X2": "torch1"
"""

CONF = """<?xml version='1.0'?>
<!DOCTYPE nTierApplication>
<services>
  <webService><region name="north">
    <instance type="a1.small" quantity="0-1"/>
  </region></webService>
  <dbService><region name="south">
    <instance type="b2.large" quantity="9-11"/>
    <instance type="2xl" quantity="12"/>
  </region></dbService>
</services>
"""
