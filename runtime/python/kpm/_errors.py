"""One exception for each class of the runtime's errors."""


class Error(Exception):
    """What failed, the evidence and the next step, as the `kpm` command would print them."""


class NotFoundError(Error, LookupError):
    """There is no such project, package, module, kernel or device."""


class NotInstalledError(Error):
    """It is in the lockfile, but not in the store or bundle."""


class NothingFitsError(Error):
    """No variant fits the device, or the project's policy forbids the one that does."""


class IntegrityError(Error):
    """A signature or digest is wrong, or the release was revoked."""


class ArgumentError(Error, ValueError):
    """A name, a launch's shape or a kernel's argument is not acceptable."""


class DriverError(Error):
    """A driver refused to load or launch the code."""
