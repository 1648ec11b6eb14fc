"""`python -m kpm` is the `kpm` command."""

import os
import sys

from ._command import executable

os.execv(executable(), ["kpm", *sys.argv[1:]])
