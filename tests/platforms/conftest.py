"""The machines that the release in dist/ is tried on. `run` says where the tools are."""

import os
import shutil
import subprocess
import tarfile
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
CPUS = ["x86_64", "aarch64"]


def tool(name):
    return Path(os.environ[f"KPM_TEST_{name.upper()}"])


def released(pattern):
    [path] = (ROOT / "dist").glob(pattern)
    return path


class Machine:
    """A user's shell, with the release's archive unpacked in `prefix`.

    With a `cpu` it is a bare system with glibc 2.28, which sees only `shared` and the checkout.
    Without one it is this machine, with its compilers.
    """

    def __init__(self, shared, cpu=None):
        self.shared, self.cpu = shared, cpu
        self.home = shared / (cpu or "builder")
        self.home.mkdir()
        with tarfile.open(released(f"kpm-*-{cpu or 'x86_64'}-linux.tar.gz")) as archive:
            archive.extractall(self.home / ".local", filter="data")
        [self.prefix] = (self.home / ".local").iterdir()
        system = tool(f"{cpu}_system") / "bin" if cpu else os.environ["PATH"]
        self.variables = {
            "HOME": self.home,
            "PATH": f"{self.prefix}/bin:{system}:/bin",
            "REPO": ROOT,
            "SHARED": shared,
            "PIP_NO_INDEX": "1",
        }

    def command(self, script, **variables):
        settings = [f"{name}={value}" for name, value in (self.variables | variables).items()]
        shell = ["/bin/sh", "-ec", f'exec 2>&1; export "$@"; cd; {script}', "sh", *settings]
        enter = [ROOT / "tests/platforms/enter", self.cpu, self.shared] if self.cpu else []
        tools = {name: value for name, value in os.environ.items() if name.startswith("KPM_TEST_")}
        return {"args": enter + shell, "env": tools | {"PATH": os.defpath}, "text": True}

    def run(self, script, exits=0, **variables):
        """Returns all that it printed."""
        command = self.command(script, **variables)
        done = subprocess.run(**command, stdout=subprocess.PIPE, check=False, timeout=900)
        assert done.returncode == exits, f"{script}\n{done.stdout}"
        return done.stdout

    def install_wheel(self):
        """Makes `~/venv`, with kpm's wheel and NumPy."""
        wheel = released(f"*_{self.cpu}.whl")
        self.run("python3 -m venv --system-site-packages --without-pip venv")
        self.run(f"venv/bin/python -m pip install {wheel}")


@pytest.fixture
def builder(tmp_path):
    """An x86-64 machine that has published two packages for both CPUs to `$SHARED/registry`."""
    machine = Machine(tmp_path)
    for folder, old in [("examples/blas", '"native"'), ("tests/fixtures/launch", '["x86-64"]')]:
        copy = shutil.copytree(ROOT / folder, machine.home / Path(folder).name)
        manifest = (copy / "kpm.toml").read_text()
        (copy / "kpm.toml").write_text(manifest.replace(old, '["x86-64", "aarch64", "aarch64+sve"]'))
    machine.run("""
        kpm key new
        kpm registry init $SHARED/registry --namespace example --namespace test
        (cd blas && kpm publish --registry $SHARED/registry)
        (cd launch && kpm publish --registry $SHARED/registry)
        mkdir app && cd app && kpm registry add main $SHARED/registry
    """)
    return machine
