"""Each way to install, into a clean environment outside the checkout. These download packages."""

import os
import re
import subprocess
import sys
import zipfile
from email import message_from_bytes
from pathlib import Path

import pytest

from support.interpreter import run_python

ROOT = Path(__file__).resolve().parents[2]
BUILD_SETTINGS = ["GRAMFIT_PURE_PYTHON", "GRAMFIT_REQUIRE_NATIVE"]
NO_COMPILER = {"CXX": "no-such-compiler"}
FIT = """
    import sys
    import numpy as np
    import gramfit

    assert gramfit.__file__.startswith(sys.prefix)
    X = np.random.default_rng(0).standard_normal((1000, 3))
    fit = gramfit.fit(X, X @ [1, 2, 3] + 4 + 1e-9 * np.sin(X[:, 0]))
    assert np.allclose([*fit.coef, fit.intercept], [1, 2, 3, 4])
    assert "x1" in str(fit.summary())
    print(gramfit.info()["backend"])
"""


def run(*command, **variables):
    inherited = {name: value for name, value in os.environ.items() if name not in BUILD_SETTINGS}
    subprocess.run(command, env=inherited | variables, check=True)


@pytest.fixture(scope="module")
def sdist(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sdist")
    run(sys.executable, "-m", "build", "--sdist", "--outdir", folder, ROOT)
    return next(folder.glob("*.tar.gz"))


@pytest.fixture(scope="module")
def wheel(sdist, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    run(
        sys.executable,
        "-m",
        "pip",
        "wheel",
        "-q",
        "--no-deps",
        "--no-cache-dir",
        "-w",
        folder,
        sdist,
    )
    return next(folder.glob("*.whl"))


class Environment:
    def __init__(self, folder):
        run(sys.executable, "-m", "venv", folder)
        self.folder, self.python = folder, folder / "bin" / "python"

    def install(self, *requirements, **variables):
        # A cached wheel could have been built with other settings.
        pip = self.python, "-m", "pip", "install", "--quiet", "--no-compile", "--no-cache-dir"
        run(*pip, *requirements, **variables)

    def backend_of_a_fit(self):
        run(self.folder / "bin" / "gramfit", "--help")
        return run_python(FIT, command=[self.python], folder=self.folder)


@pytest.fixture
def clean(tmp_path):
    return Environment(tmp_path)


def test_the_sdist(clean, sdist):
    clean.install(sdist)
    assert clean.backend_of_a_fit() == "native"


def test_a_wheel_built_from_the_sdist(clean, wheel):
    with zipfile.ZipFile(wheel) as archive:
        names = archive.namelist()
    assert {"gramfit/py.typed", "gramfit/_gramfit_core.pyi"} <= set(names)
    assert any(name.endswith("licenses/LICENSE") for name in names)
    assert all(re.match(r"gramfit(/|-.*\.dist-info/)", name) for name in names)
    clean.install(wheel, **NO_COMPILER)
    assert clean.backend_of_a_fit() == "native"


def test_a_git_url(clean):
    clean.install(f"git+{ROOT.as_uri()}")
    assert clean.backend_of_a_fit() == "native"


@pytest.mark.parametrize("variables", [NO_COMPILER, {"GRAMFIT_PURE_PYTHON": "1"}], ids=str)
def test_an_install_without_the_core(clean, sdist, variables):
    clean.install(sdist, **variables)
    assert clean.backend_of_a_fit() == "numpy"


def test_requiring_the_core_fails_with_no_compiler(clean, sdist, capfd):
    with pytest.raises(subprocess.CalledProcessError):
        clean.install(sdist, GRAMFIT_REQUIRE_NATIVE="1", **NO_COMPILER)
    assert NO_COMPILER["CXX"] in capfd.readouterr().err


@pytest.mark.skipif(sys.version_info >= (3, 13), reason="the oldest NumPy needs an older Python")
def test_the_oldest_declared_dependencies_and_extras(clean, wheel):
    with zipfile.ZipFile(wheel) as archive:
        (name,) = (name for name in archive.namelist() if name.endswith("/METADATA"))
        declared = message_from_bytes(archive.read(name)).get_all("Requires-Dist")
    pattern = r'([^;]+)>=([\d.]+)(; python_version \S+ "[\d.]+")?'
    bounds = (re.match(pattern, line) for line in declared)
    oldest = [f"{bound[1]}=={bound[2]}.*{bound[3] or ''}" for bound in bounds if bound]
    assert {"numpy", "pandas", "formulaic"} <= {line.partition("==")[0] for line in oldest}
    clean.install(f"{wheel}[test]", *oldest)
    assert clean.backend_of_a_fit() == "native"
    run(clean.python, "-m", "pytest", "--quiet", "-n", "auto", "--dist=worksteal", ROOT / "tests")


def test_the_newest_dependencies_give_no_warning(clean, wheel):
    clean.install(f"{wheel}[test]")
    strictly = "-m", "pytest", "-W", "error", "--quiet", "-n", "auto", "--dist=worksteal"
    run(clean.python, *strictly, ROOT / "tests")
