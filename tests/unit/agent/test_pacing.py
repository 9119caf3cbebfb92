from benchyard.agent.rules.pacing import Pacing


def test_a_run_is_expected_to_take_half_as_long_again_as_the_longest_of_its_kind():
    pacing = Pacing(1000)
    for kind, took_s in (("quick", 500), ("slow", 700), ("slow", 10)):
        pacing.learn(kind, took_s)
    assert pacing.allows({"kinds": ["quick", "slow"]}, 0) and not pacing.allows({"kinds": ["new", "slow"]}, 0)
    assert not pacing.allows({"kinds": ["quick"]}, warmups=1)
    assert pacing.allows({"kinds": ["slow"], "timeout": 100}, 0)
