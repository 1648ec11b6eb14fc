"""`kpm record` puts this on Python's path, so every Python process of the command runs it."""

import importlib
import importlib.machinery
import importlib.util
import os
import sys
from typing import Any


class _AfterTriton:
    """Starts recording once Triton has been imported, and costs other programs nothing."""

    def find_spec(self, name: str, *_: object) -> Any:
        if name != "triton":
            return None
        others = (finder for finder in sys.meta_path if not isinstance(finder, _AfterTriton))
        spec: Any = next(filter(None, (finder.find_spec(name, None) for finder in others)), None)
        if spec and spec.origin:
            run = spec.loader.exec_module

            def run_and_record(module: Any) -> None:
                run(module)
                importlib.import_module("kpm_recorder").start()

            spec.loader.exec_module = run_and_record
        return spec


sys.meta_path.insert(0, _AfterTriton())

# This hides the user's own `sitecustomize`, so run that too.
_rest = [folder for folder in sys.path if folder != os.path.dirname(__file__)]
_own = importlib.machinery.PathFinder.find_spec(__name__, _rest)
if _own and _own.loader:
    _own.loader.exec_module(importlib.util.module_from_spec(_own))
