"""The monitor `network` counts RDMA traffic, which bypasses the kernel. The sysfs tree is a fake."""

import pytest
from support.fake_host import FakeHost
from support.samples import Samples

from benchyard.agent.monitors import counters
from benchyard.agent.system import kernel


@pytest.fixture
def host(tmp_path, monkeypatch):
    return FakeHost(tmp_path / "host").install(monkeypatch).enter(monkeypatch)


@pytest.mark.parametrize(
    ("folder", "received", "sent", "unit"),
    [
        ("counters", ["port_rcv_data"], ["port_xmit_data"], 4),
        ("hw_counters", ["rx_bytes"], ["tx_bytes"], 1),
        ("hw_counters", ["ip4InOctets", "ip6InOctets"], ["ip4OutOctets", "ip6OutOctets"], 2),
    ],
)
def test_rdma_over_ethernet_is_added_to_the_card_s_other_traffic(host, monkeypatch, folder, received, sent, unit):
    def count(rdma, tcp):
        host.put(port / folder, **dict.fromkeys(received, 0), **dict.fromkeys(sent, rdma))
        dev = f"head\nhead\neth0: 0 {'0 ' * 7}{tcp} {'0 ' * 7}".encode()
        monkeypatch.setattr(kernel, "reread", lambda _: dev)

    port = host.put("sys/class/infiniband/roce0/ports/1", link_layer="Ethernet", state="4: ACTIVE")
    host.put("sys/class/net/eth0/device")
    count(10**9, 0)
    samples = Samples()
    sampler = counters.NetworkSampler({"name": "network"}, samples)
    sampler.begin()
    count(10**9 + 1000, 7)
    sampler.end(1.0)
    assert samples.of("network_sent_bytes_per_s") == {None: 1000 * unit + 7} and not samples.fault_text
    for time_s, rdma in ((2.0, "N/A"), (3.0, 10**9 + 1000)):  # a failed read is no restart of the counter
        count(rdma, 7)
        sampler.end(time_s)
    assert samples.of("network_sent_bytes_per_s") == {None: 0} and "could not be read" in samples.fault_text


def test_an_rdma_port_with_no_counters_is_named(host):
    host.put("sys/class/infiniband/card0/ports/1", link_layer="Ethernet", state="4: ACTIVE")
    samples = Samples()
    counters.NetworkSampler({"name": "network"}, samples)
    assert "card0/ports/1 has no byte counters" in samples.fault_text
