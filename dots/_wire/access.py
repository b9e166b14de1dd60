"""The state folder's location, and the access file in it: a Commander's address and keys."""

import os
from pathlib import Path

import msgspec

from dots._errors import DotsError

FILE_NAME = "access.json"


class Access(msgspec.Struct):
    address: str  # HOST:PORT
    host: str  # Where the Commander runs, which a loopback address doesn't say.
    server_public: str
    client_public: str
    client_secret: str
    listen: str | None = None  # The last `--listen`, which the next start repeats.
    standbys: tuple[str, ...] = ()  # Where else a Commander may take over.
    embedded: bool = False  # The last Commander was one that a program started.


def _working_folder() -> Path:
    try:
        return Path.cwd()
    except OSError:
        return Path()


_FIRST_FOLDER = _working_folder()


def state_folder(chosen: str | os.PathLike[str] | None = None) -> Path:
    """A program that has moved below its first folder, as Hydra's do, keeps that one's state."""
    if given := chosen or os.environ.get("DOTS_DIR"):
        return Path(given).absolute()
    here = Path(".dots").absolute()
    has_moved_down = _FIRST_FOLDER in here.parents[:-1] and not here.exists()
    return _FIRST_FOLDER / here.name if has_moved_down else here


def find_access(chosen: str | os.PathLike[str] | None = None) -> Path:
    """Finds the access file: as chosen, or else at `$DOTS_ACCESS`, or in the state folder."""
    path = Path(chosen or os.environ.get("DOTS_ACCESS") or state_folder() / FILE_NAME).absolute()
    return path / FILE_NAME if path.is_dir() else path


def read_access(path: Path) -> Access:
    try:
        return msgspec.json.decode(path.read_bytes(), type=Access)
    except OSError as error:
        raise DotsError(
            f"cannot read the access file {path}: {error.strerror}; "
            "`dots-commander start` writes it in its state folder"
        ) from None
    except ValueError as error:
        raise DotsError(
            f"{path} is not an access file ({error}); copy {FILE_NAME} from the Commander again"
        ) from None
