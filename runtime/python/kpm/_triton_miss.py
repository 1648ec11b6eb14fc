"""Says why no package has a kernel, by comparing its key's parts with the recorded ones."""

from collections.abc import Iterable, Mapping
from typing import Any

_MAX_LISTED = 4


def of_build(own: Mapping[str, str], recorded: Iterable[Mapping[str, str]]) -> str:
    names = sorted({f"Triton {it['version']} for {it['python']}" for it in recorded})
    name = f"Triton {own['version']} for {own['python']}"
    other = "another build of " if name in names else ""
    return f"the Triton build differs: this is {other}{name}, and it recorded {' and '.join(names)}"


def of_kernel(own: Mapping[str, Any], recorded: Iterable[Mapping[str, Any]]) -> str:
    namesakes = [_differences(own, other) for other in recorded if other["name"] == own["name"]]
    if not namesakes:
        return "no kernel of that name was recorded"
    nearest = min(namesakes, key=len) or ["a compiler hook changes its key"]
    return "; ".join(nearest[:_MAX_LISTED])


def _differences(own: Mapping[str, Any], other: Mapping[str, Any]) -> list[str]:
    found = []
    if own["text"] != other["text"]:
        found.append("its source differs")
    elif own["line"] != other["line"]:
        found.append(f"its source starts on line {own['line']}, and was on line {other['line']}")
    elif own["source"] != other["source"]:
        found.append("a function or a constant that it uses differs, or is on another line")
    if own["backend"] != other["backend"]:
        found.append("Triton's assembler differs")
    for part, noun in (("arguments", "argument"), ("options", "option"), ("environment", "variable")):
        for name in own[part] | other[part]:
            now, then = (_describe(it[part].get(name, "not set")) for it in (own, other))
            if now != then:
                found.append(f"the {noun} `{name}` is {now}, and was {then}")
    return found


def _describe(value: object) -> str:
    text = str(value).replace(" tt.divisibility=", " divisible by ")
    return text.replace(" tt.pointer_range=32", " under 2 GiB")
