"""Run a script in a process of its own, after a prelude with one large call."""

import os
import subprocess
import sys
import textwrap

import pytest

linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc, forks or sets affinity")

PRELUDE = """
import os, signal, sys, threading, time
import numpy as np
import arraybridge as ab

x = np.random.default_rng(0).standard_normal((400, 1000), np.float32)
expected = np.exp(x) / np.exp(x).sum(-1, keepdims=True)

def right():
    return np.allclose(ab.softmax(x), expected, rtol=1e-5, atol=0)

def on_the_kernels():
    return ab.explain(ab.softmax, x) == "softmax on numpy: numba"

def in_a_child(test):
    if not (child := os.fork()):
        try:
            signal.alarm(60)
            os._exit(0 if test() else 1)
        finally:
            os._exit(2)
    return os.waitpid(child, 0)[1] == 0

def on_import(module, action):
    actions = [action]
    def hook(event, details):
        if event == "import" and details[0] == module and actions:
            actions.pop()()
    sys.addaudithook(hook)
"""


def run(script, **variables):
    """Return what the script wrote to stderr."""
    command = [sys.executable, "-c", PRELUDE + textwrap.dedent(script)]
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, timeout=120)
    assert done.returncode == 0, done.stderr.decode()
    return done.stderr.decode()
