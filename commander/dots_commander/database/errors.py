"""What can go wrong with the state folder and the database, in the user's words."""

import errno
import os
import shutil
import sqlite3
from pathlib import Path

from dots._errors import DotsError
from dots._os import system

FILE_NAME = "history.sqlite"
URL_FILE = "database.json"
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EACCES, errno.ENOTDIR)
_CANNOT_WRITE = ("SQLITE_FULL", "SQLITE_IOERR_WRITE", "SQLITE_IOERR_FSYNC", "SQLITE_IOERR_TRUNCATE")
_NOT_ALLOWED = ("SQLITE_READONLY", "SQLITE_CANTOPEN", "SQLITE_PERM")
_NO_LOCKS = ("SQLITE_IOERR_LOCK", "SQLITE_IOERR_RDLOCK", "SQLITE_IOERR_CHECKRESERVEDLOCK")
_ADVICE = {  # By words of PostgreSQL's message.
    "password": "put the role's password in ~/.pgpass or PGPASSWORD",
    "authentication failed": "name the role in the URL, and a host if it logs in by password",
    "pg_hba.conf": "have this host and role allowed in the server's pg_hba.conf",
    "FATAL: database": "make that database with `createdb`, or name another",
    "FATAL: role": "name a role that exists, as in postgresql://ROLE@HOST/DATABASE",
    "permission denied": "have the role made the owner of the schema `dots` and of its tables",
    "read-only transaction": "connect to the primary server, and not to a replica",
}


class StorageError(DotsError):
    """The state folder or the database could not be read or written."""


class Busy(StorageError):
    """Another Commander owns them."""


class Unavailable(StorageError):
    """PostgreSQL has failed, which may pass."""


class Displaced(Exception):
    """They are no longer this Commander's, so it must end at once, and change nothing more."""


class Disconnected(Displaced):
    """From PostgreSQL, and so from its lock. This Commander may try to get that again."""


def cause_of(error: Exception) -> str:
    text = getattr(error, "strerror", None) or getattr(error, "orig", None) or error
    return " ".join(str(text).split())[:500]


def damaged(folder: Path, cause: str) -> StorageError:
    where = "in PostgreSQL" if (folder / URL_FILE).exists() else folder / FILE_NAME
    shown = cause.encode("ascii", "backslashreplace").decode()
    return StorageError(
        f"the history {where} is damaged ({shown}); restore it from a copy, or move it away to "
        "compute everything afresh"
    )


def explain(error: Exception, folder: Path) -> StorageError:
    original, cause = getattr(error, "orig", None) or error, cause_of(error)
    code = getattr(original, "sqlite_errorname", "") if isinstance(original, sqlite3.Error) else ""
    on_server = (folder / URL_FILE).exists() and not isinstance(error, OSError)
    if on_server or type(original).__module__.startswith("psycopg"):
        known = (advice for words, advice in _ADVICE.items() if words in cause)
        advice = next(known, "check the server")
        return Unavailable(f"PostgreSQL failed ({cause}); {advice}, then run again")
    if isinstance(error, system.NoLocks) or code in _NO_LOCKS:
        return StorageError(
            f"the file system of {folder} has no locks ({cause}); set DOTS_DIR to a folder on "
            "another, or keep the history in PostgreSQL with `dots-commander start --db`"
        )
    if code.startswith(("SQLITE_BUSY", "SQLITE_LOCKED")):
        return StorageError(f"another process has {folder / FILE_NAME} open; close it first")
    if code == "SQLITE_FULL" and shutil.disk_usage(folder).free > 2**30:  # As for a wild pointer.
        return StorageError(
            f"SQLite finds no room in {folder} though its disk has some, so a quota is used up or "
            "the history is damaged; check the quota, or restore the history from a copy"
        )
    if (
        getattr(error, "errno", None) in _NO_ROOM
        or code in _CANNOT_WRITE
        or (code.startswith(_NOT_ALLOWED) and not _is_writable(folder))
    ):
        return StorageError(
            f"cannot write to the state folder {folder} ({cause}); free some disk space or set "
            "DOTS_DIR to a writable folder, then run again"
        )
    if isinstance(error, OSError) or code.startswith(("SQLITE_IOERR", "SQLITE_CANTOPEN")):
        return StorageError(
            f"cannot use the state folder {folder} ({cause}); nothing in it was deleted, so run "
            "again once that is mended"
        )
    return damaged(folder, cause)


def _is_writable(folder: Path) -> bool:
    return all(os.access(each, os.W_OK) for each in (folder, *folder.glob(f"{FILE_NAME}*")))
