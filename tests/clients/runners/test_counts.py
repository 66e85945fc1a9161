"""RUNNERS names the folder with the library and the program that are built from this one."""

import ctypes
import os
import subprocess

import pytest

launch = ctypes.CDLL(os.environ["RUNNERS"] + "/libkernels.so").launch


@pytest.mark.parametrize("kind", ["correct", "racy", "correct again", "racy again"])
def test_launch(kind):
    assert launch(kind.startswith("correct")) == 0


def test_child_that_races():
    subprocess.run(os.environ["RUNNERS"] + "/plain", check=True)


def test_last():
    assert launch(True) == 0
