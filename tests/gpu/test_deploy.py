"""The scripts, the Dockerfiles, and that the dependencies exist for a Jetson."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from uv import find_uv_bin

from tests.helpers.standin.tools import tool

ROOT = Path(__file__).parents[2]
JETSON = {"platform_machine": "aarch64", "platform_release": "5.15.148-tegra", "python_version": "3.10"}
DESKTOP = {"platform_machine": "x86_64", "platform_release": "6.8.0-45-generic", "python_version": "3.12"}


def run(*command, **options):
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)


def test_scripts_pass_shellcheck():
    files = [path for folder in ("deploy", ".ci") for path in (ROOT / folder).rglob("*") if path.is_file()]
    scripts = [path for path in files if re.match(rb"#!.*sh\n", path.read_bytes())]
    assert ROOT / "deploy/install-jetson.sh" in scripts
    done = run(tool("conda/bin/shellcheck"), *scripts)
    assert done.returncode == 0, done.stdout


def lint(dockerfile):
    options = "--slow-checks", "off", "--fail-level", "warning"  # the slow ones ask image registries
    environment = os.environ | {"PYTHONPATH": str(tool("programs"))}
    return run(sys.executable, tool("programs/bin/tally"), "lint", *options, dockerfile, env=environment)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["Dockerfile.cuda", "Dockerfile.jetson"])
def test_dockerfiles_pass_a_linter_and_copy_what_exists(name, tmp_path):
    text = (ROOT / "deploy" / name).read_text()
    done = lint(ROOT / "deploy" / name)
    assert done.returncode == 0, done.stdout
    sources = [source for line in re.findall(r"^COPY (?!--from)(.+) ", text, re.MULTILINE) for source in line.split()]
    assert "pyproject.toml" in sources and all((ROOT / source).exists() for source in sources)
    (tmp_path / name).write_text(text + "RUN cd /tmp && sudo apt-get install vim\n")
    assert lint(tmp_path / name).returncode == 1


def requirements(machine):
    """Of the base install with its extras. uv cannot be told a kernel's name, so markers are settled here."""
    project = pytest.importorskip("tomllib").loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    every = map(
        Requirement, project["dependencies"] + extras["adapt"] + extras["tensorrt"] + extras["serve"] + extras["bags"]
    )
    return {each.name: each.specifier for each in every if not each.marker or each.marker.evaluate(machine)}


def test_a_jetson_keeps_its_own_tensorrt_and_opencv():
    assert requirements(DESKTOP).keys() - requirements(JETSON).keys() == {"tensorrt", "opencv-python-headless"}
    assert "pycuda" in requirements(JETSON)


@pytest.mark.slow
@pytest.mark.parametrize("python", ["3.10", "3.12"])
def test_dependencies_resolve_for_a_jetson(python):
    wanted = "\n".join(f"{name}{versions}" for name, versions in requirements(JETSON).items())
    target = "--python-platform", "aarch64-manylinux_2_35", "--python-version", python, "--python", sys.executable
    wheels = "--only-binary", ":all:", "--no-binary", "pycuda"
    constraints = "--constraint", ROOT / "deploy/jetson-constraints.txt"
    done = run(find_uv_bin(), "pip", "compile", "-", *target, *wheels, *constraints, input=wanted)
    assert done.returncode == 0, done.stderr
    pins = dict(re.findall(r"^(\S+)==(\S+)", done.stdout, re.MULTILINE))
    assert pins["numpy"].startswith("1.")
    assert {"pycuda", "onnxruntime", "av", "transformers"} <= pins.keys()
    assert not [name for name in pins if "opencv" in name or "tensorrt" in name or name == "torchvision"]


@pytest.fixture
def install(tmp_path):
    """Runs the install script where every program that it would change the machine with only logs its arguments."""
    programs, calls = tmp_path / "programs", tmp_path / "calls"
    programs.mkdir()
    python = """case "$*" in
        --version) echo "Python $PYTHON.12" ;;
        *find_spec*) [ -n "$JETPACK" ] ;;
        *torch.version.cuda*) [ -n "$TORCH" ] ;;
        *importlib.metadata*) echo "torch==${TORCH:-2.8.0}" ;;
        "-m venv"*) mkdir -p "$4/bin"; cp "$0" "$4/bin/python"
            echo "include-system-site-packages = true" >"$4/pyvenv.cfg" ;;
    esac"""
    bodies = dict.fromkeys(["sudo", "apt-get", "nvcc", "ln"], "") | {"uname": 'echo "$KERNEL"', "python": python}
    for name, body in bodies.items():
        (programs / name).write_text(f'#!/bin/sh\necho "{name} $*" >>"$CALLS"\n{body}\n')
        (programs / name).chmod(0o755)

    def call(*arguments, **machine):
        calls.write_text("")
        usual = {"KERNEL": JETSON["platform_release"], "PYTHON": "3.10", "JETPACK": "yes", "TORCH": ""}
        places = {"PATH": f"{programs}:{os.defpath}", "SYSTEM_PYTHON": str(programs / "python"), "CALLS": str(calls)}
        done = run(shutil.which("bash"), ROOT / "deploy/install-jetson.sh", *arguments, env=usual | machine | places)
        return done, calls.read_text()

    return call


def test_the_install_keeps_a_working_torch_and_can_be_repeated(install, tmp_path):
    for _ in range(2):
        done, calls = install(tmp_path / "my venv", TORCH="2.5.0a0+nv24.8")
        assert done.returncode == 0, done.stderr
        assert "venv --system-site-packages" in calls and calls.endswith(f"{ROOT}[tensorrt,serve,bags,adapt]\n")
        assert "--index-url" not in calls and "nvidia-jetpack" not in calls
        constraints = (tmp_path / "my venv/constraints.txt").read_text().splitlines()
        assert constraints.count("torch==2.5.0a0+nv24.8") == 1 and "numpy<2" in constraints


def test_the_install_fetches_what_a_fresh_board_lacks(install, tmp_path):
    _, calls = install(tmp_path / "6", JETPACK="")
    assert "nvidia-jetpack" in calls and re.search(r"torch==2.8.0 --index-url \S+jp6", calls)
    assert re.search(r"--no-deps nvidia-cudss-cu12\nln .*libcudss.so.0 .*/torch/lib/", calls)
    assert "jp6" not in install(tmp_path / "7", PYTHON="3.12")[1]
    done, calls = install("--run-only", tmp_path / "light")
    assert (
        done.returncode == 0
        and calls.endswith("[tensorrt,serve,bags]\n")
        and "torch" not in calls.replace(str(tmp_path), "")
    )


def test_the_install_refuses_before_it_changes_anything(install, tmp_path):
    for name, content in {"sealed/pyvenv.cfg": "include-system-site-packages = false", "photos/a.jpg": ""}.items():
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_text(content)
    refusals = {
        "cannot see JetPack": install(tmp_path / "sealed"),
        "no virtual environment": install(tmp_path / "photos"),
        "on a desktop": install(tmp_path / "new", KERNEL=DESKTOP["platform_release"]),
        "unknown option": install("--fast", tmp_path / "new"),
    }
    for reason, (done, calls) in refusals.items():
        assert done.returncode == 2 and reason in done.stderr and "apt-get" not in calls
