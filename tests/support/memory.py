"""Memory as the system counts it. tracemalloc would miss what the core and Arrow allocate."""

import os
import sys
import textwrap

import pytest

import gramfit
from support.interpreter import run_python

_PROGRAM = """
import ctypes, gc, os, warnings
gc.disable()  # for the sake of quicker imports
import numpy as np
import gramfit

def _kilobytes(key):
    with open("/proc/self/status") as status:
        return int(next(line for line in status if line.startswith(key)).split()[1])

warnings.simplefilter("ignore")
rng = np.random.default_rng(0)
{setup}
gc.freeze()
gc.enable()
# Freed memory that the process has kept would hide as much new use.
getattr(ctypes.CDLL(None), "malloc_trim", int)(0)
with open("/proc/self/clear_refs", "w") as peak:
    peak.write("5")
_before = _kilobytes("VmRSS")
{work}
print(1024 * (_kilobytes("VmHWM") - _before), flush=True)
os._exit(0)
"""


def peak_growth(setup, work):
    """The bytes by which `work` raises the peak resident size of a new process, after `setup`.

    Both are code that can use np, gramfit and rng. They run on the current back end.
    """
    if sys.platform != "linux":
        pytest.skip("the peak resident size is read from /proc")
    if "libasan" in os.environ.get("LD_PRELOAD", ""):
        pytest.skip("AddressSanitizer keeps freed memory")
    now = gramfit.info()
    code = _PROGRAM.format(setup=textwrap.dedent(setup), work=textwrap.dedent(work))
    settings = {"GRAMFIT_BACKEND": now["backend"], "GRAMFIT_ISA": now["isa"] or ""}
    return int(run_python(code, **settings, GRAMFIT_NUM_THREADS="2", OMP_NUM_THREADS="2"))
