"""Saving, restoring and preempting with every cache type, on the shipped AMD code under hipsim."""

import subprocess

import pytest
from gpu_targets import simulating


def run_engine_tests(ruddle, target, pattern):
    env = ruddle.env | simulating(ruddle, target) | {"RUDDLE_TEST_DEVICE": "hip:0"}
    command = [ruddle.binary.parent / "tests/test_engine", f"--gtest_filter=*OnRealDevices.{pattern}"]
    result = subprocess.run(command, env=env, capture_output=True, text=True, timeout=1800)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "[       OK ]" in result.stdout


@pytest.mark.parametrize("target", ["gfx1201", "gfx942"])
def test_saved_prefixes_and_late_masks(ruddle, shipped, target):
    shipped(target)
    run_engine_tests(ruddle, target, "A*")


@pytest.mark.slow
@pytest.mark.parametrize("target", ["gfx1201", "gfx942"])
def test_the_engine_with_every_cache_type(ruddle, shipped, target):
    shipped(target)
    run_engine_tests(ruddle, target, "*")
