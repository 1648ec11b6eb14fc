"""Just enough of docs/reference/formats.md to find a release's tables, frames and variants in a registry."""

import base64
import json
import subprocess
import tomllib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from context import Bench


@dataclass(frozen=True)
class Blob:
    #: From the registry's root.
    path: str
    size: int
    plain: int


@dataclass(frozen=True)
class Table:
    blob: Blob
    frames: list[Blob]


@dataclass(frozen=True)
class Variant:
    module: str
    digest: str
    frame: Blob
    offset: int
    length: int


def tables(envelope: bytes) -> Iterator[Table]:
    release = json.loads(base64.b64decode(json.loads(envelope)["payload"]))

    def blob(position: int) -> Blob:
        listed = release["blobs"][position]
        folder = f"packages/{release['name']}/{'ir' if listed['class'] == 'ir' else 'blobs'}"
        return Blob(f"{folder}/{_hex(listed['digest'])}", listed["size"], listed["plain"])

    for group in release["groups"]:
        for table in group["tables"]:
            yield Table(blob(table["table"]), list(map(blob, table["frames"])))


def envelope_path(project: Path, package: str) -> str:
    """Where the locked release lies in its registry."""
    return f"packages/{package}/releases/{_hex(locked(project, package)['release'])}"


def pinned_tables(project: Path, package: str, registry: Path) -> list[Table]:
    pins = locked(project, package)["pins"].values()
    pinned = {_hex(pin["table"]) for profile in pins for pin in profile}
    envelope = (registry / envelope_path(project, package)).read_bytes()
    return [table for table in tables(envelope) if Path(table.blob.path).name in pinned]


def frame_bytes(tables: Iterable[Table]) -> int:
    return sum(frame.size for frame in {frame for table in tables for frame in table.frames})


def variants(bench: Bench, registry: Path, table: Table) -> list[Variant]:
    return [
        Variant(module, at["digest"], table.frames[at["frame"]], at["offset"], at["length"])
        for module, at in json.loads(decoded(bench, registry, table.blob))["modules"].items()
    ]


def decoded(bench: Bench, registry: Path, blob: Blob) -> bytes:
    return subprocess.check_output([bench.tool("ZSTD"), "-dc", registry / blob.path])


def locked(project: Path, package: str) -> Any:
    return tomllib.loads((project / "kpm.lock").read_text())["packages"][package]


def _hex(digest: str) -> str:
    return digest.removeprefix("sha256:")
