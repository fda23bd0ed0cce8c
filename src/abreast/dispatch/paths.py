"""Turns effects into claims, comparing paths as the file system sees them."""

import os
import stat
import unicodedata
from functools import lru_cache

from abreast.core.effects import FILE, Effects
from abreast.core.schedule import ALL_FILES, Claim, key_of

HARD_LINKS = "\0inode"
LONGEST_PATH = 4096
_MAX_LINKS = 40


def claim_of(effects: Effects) -> Claim:
    """The claim that these effects make at this moment. Relative paths start at the working directory."""
    reads: list[str] = []
    writes: list[str] = []
    for name in effects.reads:
        if name.startswith(FILE):
            _claim_path(name[len(FILE) :], reads, reads)
        else:
            reads.append(key_of(name))
    for name in effects.writes:
        if name.startswith(FILE):
            _claim_path(name[len(FILE) :], writes, reads)
        else:
            writes.append(key_of(name))
    return Claim(reads, writes)


def widened(claim: Claim) -> Claim:
    """The claim as if each of its paths might mean any file."""
    reads, writes = ([ALL_FILES if k.startswith(FILE) else k for k in keys] for keys in (claim.reads, claim.writes))
    return Claim(reads, writes)


def is_there(path: os.PathLike[str]) -> bool:
    """Raises if that cannot be told, as in a folder that may not be entered. `Path.exists` would say no."""
    try:
        os.stat(path)
    except FileNotFoundError, NotADirectoryError:
        return False
    return True


def _claim_path(path: str, keys: list[str], reads: list[str]) -> None:
    """Walk the path as the kernel would. What it ends at goes to `keys`, and what it only passes to `reads`."""
    try:
        if path.startswith("~"):
            # A tool may or may not expand the tilde, so claim both meanings.
            _claim_path("./" + path, keys, reads)
            path = os.path.expanduser(path)
        absolute = path if os.path.isabs(path) else os.path.join(os.getcwd(), path)
    except OSError, ValueError:  # No such user can exist, or the working directory is gone.
        absolute = None
    if absolute is None or len(path) > LONGEST_PATH:
        keys.append(ALL_FILES)
        return
    here, parts = _split(absolute)
    existing, found, links = here, None, 0
    while parts:
        part = parts.pop()
        if part == "..":
            reads.append(_key(here, existing))
            here, found = os.path.dirname(here), None
            continue
        parent, here = here, here + part if here.endswith(os.sep) else here + os.sep + part
        try:
            found = os.lstat(here)
            target = os.readlink(here) if stat.S_ISLNK(found.st_mode) else None
        except OSError, ValueError:
            found = target = None
        if target is not None:
            # Removing or moving a link changes the link itself, so the last one is claimed as its target is.
            (reads if parts else keys).append(_key(here, existing))
            links += 1
            if links > _MAX_LINKS:
                keys.append(ALL_FILES)
                return
            here, more = _split(os.path.join(parent, target))
            parts += more
            found = None
        elif found and stat.S_ISDIR(found.st_mode):
            existing = here
    keys.append(_key(here, existing))
    if os.path.isdir(here) if found is None else stat.S_ISDIR(found.st_mode):
        # Any file below may have another name elsewhere.
        reads.append(HARD_LINKS)
    elif found and found.st_nlink > 1:
        keys.append(f"{HARD_LINKS}/{found.st_dev}:{found.st_ino}")


def _split(path: str) -> tuple[str, list[str]]:
    """An absolute path's root, and its parts with the last first."""
    drive, rest = os.path.splitdrive(path)
    return drive + os.sep, [part for part in reversed(rest.replace(os.sep, "/").split("/")) if part not in ("", ".")]


def _key(path: str, folder: str) -> str:
    if ignores_case(folder):
        path = unicodedata.normalize("NFC", path).casefold()
    path = path.replace(os.sep, "/").strip("/")
    return f"{FILE}/{path}" if path else ALL_FILES


@lru_cache(maxsize=4096)
def ignores_case(folder: str) -> bool:
    """Whether names in this folder match whatever their case, found by asking for one in the other case."""
    try:
        with os.scandir(folder) as entries:
            for entry in entries:
                if entry.name.isascii() and entry.name.swapcase() != entry.name:
                    other = os.path.join(folder, entry.name.swapcase())
                    return os.path.lexists(other) and os.path.samestat(os.lstat(other), os.lstat(entry.path))
    except OSError:
        pass  # An unreadable folder is judged by its parent, as an empty one is.
    parent = os.path.dirname(folder)
    return parent != folder and ignores_case(parent)
