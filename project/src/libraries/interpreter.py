"""Prints what an installer needs to know of this interpreter, as one line of JSON."""

from __future__ import annotations

import json
import os
import platform
import sys
import sysconfig


def system() -> dict[str, object]:
    if sys.platform == "win32":
        return {"name": "windows"}
    if sys.platform == "darwin":
        name, version = "macos", platform.mac_ver()[0]
    elif "musl" in (sysconfig.get_config_var("HOST_GNU_TYPE") or ""):
        name, version = "musllinux", "1.2"
    else:
        name, version = "manylinux", (os.confstr("CS_GNU_LIBC_VERSION") or "").split()[-1]
    major, minor = version.split(".")[:2]
    return {"name": name, "major": int(major), "minor": int(minor)}


paths = sysconfig.get_paths()
is_virtual = sys.prefix != sys.base_prefix
short_version = "{}.{}".format(*sys.version_info)
if is_virtual:
    paths["include"] = os.path.join(sys.prefix, "include", "site", "python" + short_version)
facts = {
    "executable": sys.executable,
    "prefix": sys.prefix,
    "scheme": paths,
    "search_path": sys.path,
    "is_managed": not is_virtual and os.path.exists(paths["stdlib"] + "/EXTERNALLY-MANAGED"),
    "version": sys.version_info[:2],
    "implementation_version": sys.implementation.version[:2],
    "is_free_threaded": bool(sysconfig.get_config_var("Py_GIL_DISABLED")),
    "is_debug": hasattr(sys, "gettotalrefcount"),
    "platform": {"os": system(), "arch": platform.machine().lower()},
    "markers": {
        "implementation_name": sys.implementation.name,
        "implementation_version": "{}.{}.{}".format(*sys.implementation.version),
        "os_name": os.name,
        "platform_machine": platform.machine(),
        "platform_python_implementation": platform.python_implementation(),
        "platform_release": platform.release(),
        "platform_system": platform.system(),
        "platform_version": platform.version(),
        "python_full_version": platform.python_version().rstrip("+"),
        "python_version": short_version,
        "sys_platform": sys.platform,
    },
}
print("\n" + json.dumps(facts))
