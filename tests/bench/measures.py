"""The list of measures, in the order of the report. A measure's docstring is its line in --help."""

from collections.abc import Callable, Iterable

import checking
import downloads
import installing
import loading
import packing
import pocl
import python_api
import releases
import scaling
import serving
import wheels
from context import Bench
from results import Row

MEASURES: dict[str, Callable[[Bench], Iterable[Row]]] = {
    "torch": wheels.install,
    "patches": wheels.upgrades,
    "slim": wheels.slim,
    "publish": wheels.publish,
    "bytes": downloads.default_level,
    "level19": downloads.highest_level,
    "upgrade": downloads.upgrade,
    "install": installing.cold,
    "noop": installing.nothing_to_do,
    "latency": installing.distant,
    "load": loading.one_module,
    "pocl": pocl.first_run,
    "launch": python_api.launch,
    "triton": python_api.triton,
    "pack": packing.import_and_pack,
    "check": checking.check_environment,
    "serve": serving.serve,
    "growth": wheels.growth,
    "modules": scaling.modules,
    "profiles": scaling.profiles,
    "releases": releases.releases,
    "lopsided": releases.lopsided,
}
