#!/usr/bin/env python3
"""Verifies a kpm archive and extracts every variant, by docs/reference/formats.md and no code of kpm's.

Usage: read_archive.py ARCHIVE FOLDER

Each variant, and each file of a build, is written to FOLDER/<hex digest>, and a JSON listing to
standard output. It needs the `zstd` and `openssl` programs. It is a check on the specification,
not a tool: it holds the archive in memory, and leaves the finer points of zstd frames and Ed25519
to those programs.
"""

import base64
import hashlib
import io
import json
import re
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

Json = dict[str, Any]

BLOCK = 512
FAT_BINARY_MAGIC = bytes.fromhex("50ed55ba01001000")
# The DER that wraps a raw Ed25519 public key (RFC 8410).
ED25519_PREFIX = bytes.fromhex("302a300506032b6570032100")


class InvalidError(Exception):
    """The archive breaks a rule of the specification."""


def require(holds: object, problem: str) -> None:
    if not holds:
        raise InvalidError(problem)


def digest_of(data: bytes) -> str:
    return "sha256:" + hashlib.sha256(data).hexdigest()


def at(items: list[Any], position: int) -> Any:
    require(0 <= position < len(items), f"there is no position {position}")
    return items[position]


def parse_document(data: bytes) -> Json:
    document: Json = json.loads(data.decode())
    require(document["format"] == 1, "a document has a newer format")
    unknown = set(document.get("critical", [])) - {"builds", "launch_shapes"}
    require(not unknown, "a document has an unknown critical field")
    return document


def read_members(archive: bytes) -> dict[str, bytes]:
    members: dict[str, bytes] = {}
    end = 0
    with tarfile.open(fileobj=io.BytesIO(archive), mode="r:") as tar:
        for member in tar:
            plain = member.type == tarfile.REGTYPE and member.offset_data == end + BLOCK
            require(plain, "a member is not a regular file with one header")
            require(member.name not in members, "a member is repeated")
            stop = member.offset_data + member.size
            end = stop + -stop % BLOCK
            members[member.name] = archive[member.offset_data : stop]
            require(not any(archive[stop:end]), "padding is not zero")
    trailer = archive[end:]
    require(len(trailer) >= 2 * BLOCK and not any(trailer), "the end marker is wrong")
    require(list(members)[:2] == ["release.json", "keysets.json"], "the order is wrong")
    return members


def decode_base64(text: str) -> bytes:
    return base64.b64decode(text.replace("-", "+").replace("_", "/"), validate=True)


def verifies(key: str, message: bytes, signature: bytes) -> bool:
    if not re.fullmatch("ed25519:[0-9a-f]{64}", key):
        return False
    public = ED25519_PREFIX + bytes.fromhex(key.removeprefix("ed25519:"))
    command = ["openssl", "pkeyutl", "-verify", "-rawin", "-pubin", "-keyform", "DER"]
    with tempfile.TemporaryDirectory() as folder:
        for option, data in [("inkey", public), ("in", message), ("sigfile", signature)]:
            path = Path(folder, option)
            path.write_bytes(data)
            command += [f"-{option}", str(path)]
        return subprocess.run(command, capture_output=True, check=False).returncode == 0


def open_envelope(envelope: Json, kind: str) -> tuple[Json, str, set[str]]:
    """Returns the document, its digest and its signers."""
    expected = f"application/vnd.kpm.{kind}.v1+json"
    require(envelope["payloadType"] == expected, f"an envelope holds no {kind}")
    require(len(envelope["signatures"]) <= 64, "an envelope has too many signatures")
    payload = decode_base64(envelope["payload"])
    message = f"DSSEv1 {len(expected)} {expected} {len(payload)} ".encode() + payload
    signers = {
        signature["keyid"]
        for signature in envelope["signatures"]
        if verifies(signature["keyid"], message, decode_base64(signature["sig"]))
    }
    require(signers, f"the {kind} has no valid signature")
    return parse_document(payload), digest_of(payload), signers


def meets(signers: set[str], keyset: Json) -> bool:
    return bool(len(signers & set(keyset["keys"])) >= keyset["threshold"] >= 1)


def revoked(keysets: list[Json], what: str) -> set[str]:
    return {item for keyset in keysets for item in keyset.get("revoked", {}).get(what, [])}


def verify_chain(chain: Json) -> tuple[str, list[Json]]:
    """Returns the publisher ID and the keysets."""
    keysets: list[Json] = []
    digests: list[str] = []
    for version, envelope in enumerate(chain["versions"], start=1):
        keyset, digest, signers = open_envelope(envelope, "keyset")
        previous = digests[-1] if digests else None
        linked = keyset["version"] == version and keyset.get("previous") == previous
        require(linked, f"keyset {version} does not follow the one before")
        keysets.append(keyset)
        digests.append(digest)
        require(all(meets(signers, each) for each in keysets[-2:]), "a keyset lacks signatures")
        require(revoked(keysets, "keys").isdisjoint(keyset["keys"]), "a listed key is revoked")
    require(keysets, "the chain is empty")
    return digests[0], keysets


def verify_release(members: dict[str, bytes]) -> tuple[Json, str]:
    """Returns the release and its digest."""
    publisher, keysets = verify_chain(parse_document(members["keysets.json"]))
    release, digest, signers = open_envelope(json.loads(members["release.json"]), "release")
    signers -= revoked(keysets, "keys")
    require(any(meets(signers, keyset) for keyset in keysets), "the release lacks signatures")
    require(release["publisher"] == publisher, "the release names another publisher")
    require(digest not in revoked(keysets, "releases"), "the release is revoked")
    return release, digest


def undo_x86_filter(filtered: bytes) -> bytes:
    def signed(number: int) -> int:
        return (number + 2**28) % 2**29 - 2**28

    def restore(found: re.Match[bytes]) -> bytes:
        operand = int.from_bytes(found[2], "little", signed=True)
        if signed(operand) == operand:
            operand = signed(operand - found.end())
        return found[1] + operand.to_bytes(4, "little", signed=True)

    modes = re.escape(bytes(mode for mode in range(256) if mode & 0xC7 == 5))
    return re.sub(b"(\xe8|\x8d[" + modes + b"])(....)", restore, filtered, flags=re.DOTALL)


def open_blobs(release: Json, members: dict[str, bytes]) -> list[bytes]:
    """Returns the plain bytes of each blob, by position."""
    names = ["blobs/" + blob["digest"].replace(":", "/") for blob in release["blobs"]]
    require(sorted(names) == sorted(list(members)[2:]), "the blobs are not those listed")
    opened = []
    for blob, name in zip(release["blobs"], names, strict=True):
        stored = members[name]
        sound = (len(stored), digest_of(stored)) == (blob["size"], blob["digest"])
        require(sound, "a blob does not match its digest")
        command = ["zstd", "--decompress", "--stdout", "--memory=128MB"]
        plain = subprocess.run(command, input=stored, capture_output=True, check=True).stdout
        require(len(plain) == blob["plain"], "a blob has another plain size")
        opened.append(undo_x86_filter(plain) if blob.get("x86") else plain)
    return opened


def variants(release: Json, blobs: list[bytes]) -> Iterator[tuple[Json, bytes]]:
    """Yields the description and the bytes of every variant."""

    def metadata(position: int) -> Json:
        require(at(release["blobs"], position)["class"] == "meta", "a blob has the wrong class")
        return parse_document(blobs[position])

    directory = metadata(release["directory"])["groups"]
    for group, names in zip(release["groups"], directory, strict=True):
        require(len(names) == group["modules"], "the directory disagrees with the release")
        for entry in group["tables"]:
            table = metadata(entry["table"])
            details = {}
            for position in entry.get("details", []):
                details.update(metadata(position)["modules"])
            require(table["requirement"] == entry["requirement"], "a table is for other code")
            require(sorted(table["modules"]) == names, "a table disagrees with the directory")
            for name, place in table["modules"].items():
                frame = at(blobs, at(entry["frames"], place["frame"]))
                data = frame[place["offset"] : place["offset"] + place["length"]]
                sound = (len(data), digest_of(data)) == (place["length"], place["digest"])
                require(sound, "a variant does not match its digest")
                kernels = details.get(name, {}).get("kernels", [])
                description = {
                    "module": name,
                    "requirement": entry["requirement"],
                    "digest": place["digest"],
                    "kernels": [kernel["name"] for kernel in kernels],
                }
                yield description, data


def files(release: Json, blobs: list[bytes]) -> Iterator[tuple[Json, bytes]]:
    """Yields the description and the original bytes of every file of every build."""

    def joined(spans: list[list[int]]) -> bytes:
        return b"".join(at(blobs, position)[start:][:length] for position, start, length in spans)

    def container_bytes(container: Json) -> bytes:
        if "original" in container:
            return joined(container["original"])
        entries = b"".join(joined(entry["spans"]) for entry in container["entries"])
        return FAT_BINARY_MAGIC + len(entries).to_bytes(8, "little") + entries

    for build in release.get("builds", []):
        for file in parse_document(at(blobs, build["tree"]))["files"]:
            data = joined(file.get("spans", []))
            for container in file.get("containers", []):
                start, contents = container["offset"], container_bytes(container)
                data = data[:start] + contents.ljust(container["size"], b"\0") + data[start:]
            sound = (len(data), digest_of(data)) == (file["size"], file["digest"])
            require(sound, "a file does not match its digest")
            yield {"build": build["name"], "path": file["path"], "digest": file["digest"]}, data


def extract(archive: Path, folder: Path) -> Json:
    members = read_members(archive.read_bytes())
    release, digest = verify_release(members)
    blobs = open_blobs(release, members)
    found = {"variants": list(variants(release, blobs)), "files": list(files(release, blobs))}
    folder.mkdir(parents=True, exist_ok=True)
    for description, data in found["variants"] + found["files"]:
        (folder / description["digest"].removeprefix("sha256:")).write_bytes(data)
    listing = {field: release[field] for field in ("name", "version", "publisher")}
    listing |= {kind: [description for description, _ in items] for kind, items in found.items()}
    return listing | {"release": digest}


def main() -> None:
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    try:
        print(json.dumps(extract(Path(sys.argv[1]), Path(sys.argv[2])), indent=2))
    except (InvalidError, KeyError, ValueError, tarfile.TarError) as error:
        sys.exit(f"invalid archive: {error}")


if __name__ == "__main__":
    main()
