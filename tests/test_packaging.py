"""The distribution: what its wheel holds, that it works once installed, and what a missing extra says."""

import json
import os
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest
from uv import find_uv_bin

from kgbf2.errors import Kgbf2Error

ROOT = Path(__file__).parents[1]
EXTRAS = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
PACKAGE_PATHS = {
    "kgbf2": "kgbf2",
    "loaders/kgbf2_loaders": "kgbf2_loaders",
    "plugins/kgbf2_pykeen": "kgbf2_pykeen",
    "examples": "kgbf2/examples",
}


def run_command(*command, cwd):
    result = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, encoding="utf-8")
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    directory = tmp_path_factory.mktemp("dist")
    run_command(find_uv_bin(), "build", "--python", sys.executable, "--out-dir", directory, cwd=ROOT)
    return next(directory.glob("*.whl"))


def test_the_wheel_holds_every_file_of_the_packages_and_no_other(wheel):
    expected = {
        f"{package_path}/{file.relative_to(ROOT / directory).as_posix()}"
        for directory, package_path in PACKAGE_PATHS.items()
        for file in (ROOT / directory).rglob("*")
        if file.is_file() and "__pycache__" not in file.parts
    }
    with zipfile.ZipFile(wheel) as archive:
        actual = {name for name in archive.namelist() if ".dist-info/" not in name}
    assert actual == expected
    assert actual >= {
        "kgbf2/web/static/index.html",
        "kgbf2/web/static/js/main.js",
        "kgbf2/experiments/report.html",
        "kgbf2/examples/instruments.obo",
        "kgbf2_pykeen/baselines/__init__.py",
    }


@pytest.mark.skipif(not os.environ.get("KGBF2_INSTALL"), reason="set KGBF2_INSTALL=1: it installs torch anew")
@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_a_new_environment_runs_the_demo(origin, wheel, tmp_path):
    uv, python, kgbf2 = find_uv_bin(), tmp_path / "env/bin/python", tmp_path / "env/bin/kgbf2"
    run_command(uv, "venv", "--seed", "--python", sys.executable, "env", cwd=tmp_path)
    # uv links the dependencies from its cache, where pip would download several GB.
    run_command(uv, "pip", "install", "--python", python, "-r", ROOT / "pyproject.toml", cwd=tmp_path)
    run_command(
        python, "-m", "pip", "install", wheel if origin == "wheel" else f"git+{ROOT.as_uri()}", cwd=tmp_path
    )

    assert run_command(python, "-c", "import kgbf2; print(kgbf2.__file__)", cwd=tmp_path).startswith(
        str(tmp_path)
    )
    steps = json.loads(run_command(kgbf2, "demo", "--json", cwd=tmp_path))
    assert steps[-1]["result"]["additions"] == 1
    compare = ["compare", "--models", "transe", "--epochs", "1", "--report", "report.html"]
    rows = json.loads(run_command(kgbf2, "--workspace", "kgbf2-demo", *compare, "--json", cwd=tmp_path))
    assert [row["error"] for row in rows if row["model"] == "transe"] == [None]
    assert "transe" in (tmp_path / "report.html").read_text(encoding="utf-8")


def train_with_an_encoder(project):
    project.train(encoder="any")


def search_an_index(project):
    project.train(epochs=1, dim=7, rerank=False)
    project.predict(relation="is_a", search="approximate")


@pytest.mark.parametrize(
    ("extra", "module", "use_extra"),
    [("encoder", "sentence_transformers", train_with_an_encoder), ("large", "faiss", search_an_index)],
)
def test_a_missing_extra_fails_with_the_command_that_installs_it(
    extra, module, use_extra, project, monkeypatch
):
    monkeypatch.setitem(sys.modules, module, None)
    project.ingest(ROOT / "examples" / "instruments.obo")
    with pytest.raises(Kgbf2Error) as raised:
        use_extra(project)
    assert str(raised.value).endswith(
        "pip install " + " ".join(f'"{requirement}"' for requirement in EXTRAS[extra])
    )
