"""Writing a file whole or not at all."""

import contextlib
import os
import stat
from collections.abc import Iterator
from typing import BinaryIO


@contextlib.contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Yield a binary file that replaces `path` if the block ends without an error.

    As with `open`, a link is followed and an existing file keeps its permissions.
    """
    from pathlib import Path  # slow to import

    given = Path(path)
    if given.exists() and not given.is_file():
        # A pipe or a device must not be replaced, and a folder gets the usual error.
        with given.open("wb") as file:
            yield file
        return
    target = given.resolve()
    draft = target.with_name(f".gramfit-{os.urandom(8).hex()}.tmp")
    try:
        with draft.open("xb") as file:
            if target.exists():
                draft.chmod(stat.S_IMODE(target.stat().st_mode))
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except BaseException as error:
        with contextlib.suppress(OSError):
            draft.unlink()
        if isinstance(error, OSError) and error.filename == str(draft):
            raise OSError(error.errno, error.strerror, str(given)) from None
        raise
