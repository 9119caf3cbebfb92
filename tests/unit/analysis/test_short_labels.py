"""Long labels keep what tells them apart."""

import pytest

from benchyard.analysis.charts.short_labels import shortened

STEM = "resnet50-imagenet-pretrained"


@pytest.mark.parametrize(
    "pattern", [STEM + "-{}", "{}-" + STEM, STEM + "-{}-" + STEM, f"model={STEM}-{{}} data={STEM} batch=32"]
)
def test_the_differing_part_stays_wherever_it_is(pattern):
    variants = ["fp16", "fp32", "int8"]
    labels = [pattern.format(variant) for variant in variants]
    for variant, label, short in zip(variants, labels, shortened(labels, 32), strict=True):
        assert variant in short and len(short) < len(label)


def test_labels_stay_long_rather_than_alike():
    labels = [f"{STEM}-a=1-b=2-{STEM}", f"{STEM}-a=2-b=1-{STEM}", "other"]
    assert len(set(shortened(labels, 20))) == 3


def test_short_labels_are_left_alone():
    assert shortened(["gzip", "xz"], 20) == ["gzip", "xz"]
