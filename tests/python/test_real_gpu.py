"""Runs the op harness on this machine's own cards."""

import pytest
from gpu_targets import assert_harness_passes, run_harness


@pytest.mark.parametrize("device", ["hip:0", "cuda:0"])
def test_every_op_matches_the_reference(ruddle, device):
    trial = run_harness(ruddle, "--level", "quick", "--filter", "select", device=device)
    # The harness names the device once it has opened it.
    if not trial.stdout.startswith(device) and ("no GPU" in trial.stderr or "no kernels" in trial.stderr):
        pytest.skip(trial.stderr.strip())
    assert_harness_passes(ruddle, "--level", "full", device=device)
