"""Replaces a file's bytes so that a failure leaves the old ones, and all else about the file stays."""

import errno
import os
import shutil
import stat
from contextlib import suppress


def save(real: str, data: bytes) -> None:
    """`real` has no links in it, so a symlink to the file stays a symlink."""
    try:
        old = os.stat(real)
    except FileNotFoundError:
        os.makedirs(os.path.dirname(real), exist_ok=True)
        _replace(real, data, None)
        return
    if not os.access(real, os.W_OK):  # A rename would ignore the file's own permissions.
        raise PermissionError(errno.EACCES, "The file is read-only")
    if old.st_nlink > 1:  # A rename would leave the file's other names with the old bytes.
        _overwrite(real, data)
        return
    try:
        _replace(real, data, old)
    except OSError as error:
        # The folder is closed to us, the file has another owner, or it is mounted on its own.
        if error.errno not in (errno.EACCES, errno.EPERM, errno.EBUSY):
            raise
        _overwrite(real, data)


def _replace(real: str, data: bytes, old: os.stat_result | None) -> None:
    draft = os.path.join(os.path.dirname(real), f".abreast-{os.urandom(6).hex()}.tmp")
    descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600 if old else 0o666)
    try:
        with open(descriptor, "wb") as file:
            if old:
                os.fchown(descriptor, old.st_uid, old.st_gid)
                shutil.copystat(real, draft)
                os.utime(descriptor)
            file.write(data)
            file.flush()
            if old:
                os.fchmod(descriptor, stat.S_IMODE(old.st_mode))  # Writing clears the set-user-id bit.
                os.fsync(descriptor)
        os.replace(draft, real)
    except BaseException:
        with suppress(OSError):
            os.unlink(draft)
        raise


def _overwrite(real: str, data: bytes) -> None:
    """Write in place. The file grows first, so that a full disk shows before any old byte is lost."""
    size = os.path.getsize(real)
    try:
        with open(real, "ab") as file:
            file.write(data[size:])
    except OSError:
        os.truncate(real, size)
        raise
    with open(real, "r+b") as file:
        file.write(data[:size])
        file.truncate(len(data))
        os.fsync(file.fileno())
