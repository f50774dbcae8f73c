"""Distinguishes user errors, which print a message and exit with status 2, from crashes."""

from backbones.spec import BackboneError
from datamodules.contract import InputError

USER_ERRORS = (InputError, BackboneError, OSError)


def format_error(error: Exception) -> str:
    """Return the message of `error`, without the traceback that a DataLoader worker prepends."""
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}."
    return str(error).rpartition(f"{type(error).__name__}: ")[2].strip()
