"""Runs the op harness on this machine's own cards."""

from gpu_targets import assert_harness_passes


def test_every_op_matches_the_reference(ruddle, real_card):
    assert_harness_passes(ruddle, "--level", "full", device=real_card)
