"""GPUs for a `FakeHost`: the kernel's list of AMD's, and fakes of the vendors' tools."""

import json

NODES = "sys/class/kfd/kfd/topology/nodes"


def amd_nodes(host, buses, hidden=(), first=2, **properties):
    """CPU nodes, and then a GPU node on each bus. A hidden one has nothing that can be read."""
    for number in range(first):
        host.put(f"{NODES}/{number}", gpu_id=0)
    for place, bus in enumerate(buses):
        own = {"location_id": bus << 8, "domain": 0, "unique_id": 0xAB00 + bus, "drm_render_minor": 128 + place}
        lines = "\n".join(f"{name} {value}" for name, value in (own | properties).items())
        files = {} if place in hidden else {"gpu_id": 1000 + place, "properties": lines}
        host.put(f"{NODES}/{first + place}", **files)


def rocm_smi(host, watts_by_bus):
    cards = {
        f"card{number}": {"PCI Bus": f"0000:{bus:02X}:00.0", "GPU use (%)": str(bus)}
        | {"Average Graphics Package Power (W)": str(watts or "N/A (Secondary die)")}
        for number, (bus, watts) in enumerate(watts_by_bus.items())
    }
    host.tool("rocm-smi", f"echo '{json.dumps(cards)}'")


def amd_smi(host, watts, listed):
    metrics = [{"gpu": at, "usage": {"gfx_activity": 9}, "power": {"socket_power": w}} for at, w in enumerate(watts)]
    listing = [{"gpu": number} | identity for number, identity in enumerate(listed)]
    host.tool("amd-smi", f"[ $1 = list ] && echo '{json.dumps(listing)}' || echo '{json.dumps(metrics)}'")


def nvidia_smi(host, models, memory="1, 2, 50", end=""):
    """`models` has None for a card that is not listed."""
    cards = {index: model for index, model in enumerate(models) if model}
    host.tool(
        "nvidia-smi",
        f"""
        case $1 in
        *index,name) printf '{"".join(f"{index}, {model}|" for index, model in cards.items())}' ;;
        *index,uuid) printf '{"".join(f"{index}, GPU-{index}a|" for index in cards)}' ;;
        *) printf '{"".join(f"{index}, GPU-{index}a, 40, 10{index}, {memory}|" for index in cards)}' ;;
        esac | tr '|' '\\n'
        {end}
        """,
    )
