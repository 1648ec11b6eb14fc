"""Finds the project that a script means."""

import os
import sys
from collections.abc import Callable

from . import _native

if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_native.before_fork,
        after_in_parent=_native.after_fork_in_parent,
        after_in_child=_native.after_fork_in_child,
    )


def find(is_wanted: Callable[[_native.Project], bool]) -> tuple[_native.Project, str | None]:
    """`$KPM_PROJECT`, or else the first that is wanted of those from the current folder upwards
    and from the script's folder upwards. Gives its path too, unless the variable named it."""
    found = []
    if not os.environ.get("KPM_PROJECT"):
        script = getattr(sys.modules.get("__main__"), "__file__", None)
        folders = [os.getcwd(), *([os.path.dirname(os.path.realpath(script))] if script else [])]
        for path in map(str, filter(None, map(_native.nearest_project, folders))):
            found.append((_native.Project(path), path))
            if is_wanted(found[-1][0]):
                return found[-1]
    # Opening it says what is missing.
    return found[0] if found else (_native.Project(None), None)
