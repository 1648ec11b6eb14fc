"""What packaging/build made, on systems that have glibc 2.28 and no Rust."""

import os
import re
import shutil
import subprocess
import tarfile
import zipfile

import pytest
from conftest import CPUS, ROOT, Machine, released, tool

MARK = "<next command>"


def first_screen():
    """The README's first transcript, as commands with what each prints."""
    block = re.search(r"```console\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1]
    return [step.split("\n", 1) for step in re.split(r"^\$ ", block, flags=re.MULTILINE)[1:]]


@pytest.mark.parametrize("cpu", CPUS)
def test_the_wheel_runs_the_readmes_first_screen(tmp_path, cpu):
    user = Machine(tmp_path, cpu)
    user.install_wheel()
    shutil.rmtree(user.prefix)
    shutil.copy(tool("bitsandbytes" if cpu == "x86_64" else "arm_bitsandbytes"), user.home)

    steps = first_screen()
    script = "".join(f"echo '{MARK}'\n{{ {command}\n}} || exit\n" for command, _ in steps)
    printed = user.run(f"PATH=$HOME/venv/bin:$PATH\n{script}")

    assert list(user.home.glob("*/.venv/lib/*/site-packages/bitsandbytes/*.so")), printed
    # The README's figures are for the x86-64 wheel.
    for (_, shown), output in zip(steps, printed.split(MARK)[1:], strict=True):
        for part in re.split("[…\n]", shown) if cpu == "x86_64" else []:
            assert part in output


@pytest.mark.parametrize("cpu", CPUS)
def test_no_binary_names_a_folder_of_the_builder(cpu):
    with zipfile.ZipFile(released(f"*_{cpu}.whl")) as wheel:
        files = {name: wheel.read(name) for name in wheel.namelist()}
    with tarfile.open(released(f"kpm-*-{cpu}-linux.tar.gz")) as archive:
        files |= {it.name: archive.extractfile(it).read() for it in archive if it.isfile()}
    folders = [f"{ROOT}/".encode(), os.path.expanduser("~/.cargo/").encode()]
    assert [name for name, data in files.items() if any(it in data for it in folders)] == []


def test_the_source_distribution_builds_a_wheel_that_has_the_command(tmp_path):
    python = tool("python_tests")
    # Unoptimised, and with the checkout's build folder, so that only kpm's own crates are compiled.
    variables = os.environ | {
        "PATH": f"{python.parent}:{os.environ['PATH']}",
        "KPM_BUILD_PROFILE": "dev",
        "CARGO_BUILD_BUILD_DIR": str(ROOT / "target"),
        "CARGO_INCREMENTAL": "0",
    }
    install = [python, "-m", "pip", "install", "--no-build-isolation", "--no-index", "--no-cache-dir"]
    sdist = released("kpm_kernels-*.tar.gz")
    subprocess.run([*install, "--target", tmp_path, sdist], env=variables, check=True)
    version = subprocess.check_output([python, "-m", "kpm", "--version"], cwd=tmp_path, text=True)
    assert sdist.name == f"kpm_kernels-{version.split()[1]}.tar.gz"
