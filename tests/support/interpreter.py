"""A fresh Python, for tests that may crash, hang or change the whole process."""

import os
import subprocess
import sys
import textwrap

SETTINGS = ["GRAMFIT_BACKEND", "GRAMFIT_ISA", "GRAMFIT_NUM_THREADS", "OMP_NUM_THREADS"]


def run_python(code, *, command=(sys.executable,), folder=None, **variables):
    """What the code prints. It must succeed, with gramfit's settings at their defaults."""
    inherited = {name: value for name, value in os.environ.items() if name not in SETTINGS}
    done = subprocess.run(
        [*command, "-X", "faulthandler", "-c", textwrap.dedent(code)],
        env=inherited | variables,
        cwd=folder,
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert done.returncode == 0, f"exit status {done.returncode}\n{done.stdout}{done.stderr}"
    return done.stdout.strip()
