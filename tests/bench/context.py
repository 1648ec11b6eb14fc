"""What every measure is given: the programs, the tools, and folders to work in."""

import hashlib
import shutil
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from process import Command, Failure

ROOT = Path(__file__).resolve().parents[2]
NAMESPACE = "bench"
H100 = "h100@12.9"


@dataclass(frozen=True)
class Library:
    name: str
    #: The name under which tests/setup provides its wheel.
    wheel: str
    #: The same for the two wheels of each upgrade, with the share that it may download.
    upgrades: tuple[tuple[str, str, float], ...]


CUBLAS = Library(
    "cublas", "CUBLAS", (("OLDER_CUBLAS", "CUBLAS", 0.0003), ("CUBLAS_12_8", "CUBLAS_12_9", 0.016))
)
# One wheel as both versions is enough to try the upgrade.
CURAND = Library("curand", "CURAND_12", (("CURAND_12", "CURAND_12", 0.0003),))


@dataclass(frozen=True)
class Bench:
    folder: Path
    binaries: Path
    tools: dict[str, Path]
    #: Only the benchmark itself is being tried, so inputs should be small.
    quick: bool
    forced_rounds: int | None

    @property
    def library(self) -> Library:
        return CURAND if self.quick else CUBLAS

    @cached_property
    def build_id(self) -> str:
        return hashlib.sha256((self.binaries / "kpm").read_bytes()).hexdigest()[:12]

    def rounds(self, usual: int) -> int:
        return self.forced_rounds or (1 if self.quick else usual)

    def tool(self, name: str) -> Path:
        if name not in self.tools:
            raise Failure(f"tests/setup could not install {name}")
        return self.tools[name]

    def scratch(self) -> Path:
        """A new, empty folder that lasts until the measure ends."""
        (self.folder / "scratch").mkdir(parents=True, exist_ok=True)
        return Path(tempfile.mkdtemp(dir=self.folder / "scratch"))

    def clear_scratch(self) -> None:
        shutil.rmtree(self.folder / "scratch", ignore_errors=True)

    def cached(self, name: str, make: Callable[[Path], object]) -> Path:
        """A folder that `make` fills once, and that lasts until --redo."""
        folder = self.folder / "cache" / name
        stamp = folder.with_name(f"{name}.made-by")
        if not (stamp.exists() and folder.exists()):
            print(f"    preparing {name}", file=sys.stderr)
            stamp.unlink(missing_ok=True)
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir(parents=True)
            make(folder)
            stamp.write_text(self.build_id)
        elif stamp.read_text() != self.build_id and name not in self._noted:
            self._noted.add(name)
            print(f"    note: another kpm prepared {name}; --redo makes it again", file=sys.stderr)
        return folder

    @cached_property
    def _noted(self) -> set[str]:
        return set()

    def kpm(self, home: Path, cwd: Path, *words: str | Path) -> Command:
        return Command([self.binaries / "kpm", *words], cwd, {"KPM_HOME": home})

    def loader(self, home: Path, cwd: Path, *words: str | Path) -> Command:
        """loader.rs, an application that uses the Rust API."""
        return Command([self.binaries / "examples/bench-loader", *words], cwd, {"KPM_HOME": home})

    def author(self, cwd: Path, *words: str | Path) -> Command:
        """kpm, with the one key that owns every registry here and signs every release."""
        home = self.cached("author", lambda new: self.kpm(new, new, "key", "new").run())
        return self.kpm(home, cwd, *words)

    def new_registry(self, folder: Path, *archives: Path) -> None:
        self.author(folder, "registry", "init", folder, "--namespace", NAMESPACE).run()
        for archive in archives:
            self.author(folder, "publish", archive, "--registry", folder).run()

    def new_project(self, registry: str | Path, package: str, *profiles: str) -> Path:
        """A scratch project that needs `package`, and is not locked yet."""
        project = self.scratch()
        listed = "".join(f'p{number} = "{profile}"\n' for number, profile in enumerate(profiles))
        (project / "kpm.toml").touch()
        self.kpm(self.scratch(), project, "registry", "add", "main", registry).run()
        with (project / "kpm.toml").open("a") as manifest:
            manifest.write(f'\n[dependencies]\n"{package}" = "*"\n\n[profiles]\n{listed}')
        return project

    def locked_project(self, registry: str | Path, package: str, *profiles: str) -> Path:
        project = self.new_project(registry, package, *profiles)
        self.kpm(self.scratch(), project, "lock").run()
        return project
