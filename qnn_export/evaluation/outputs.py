"""Files that the commands write. Each bears a mark, and replaces only a file with that mark."""

import os
import secrets
from dataclasses import dataclass
from pathlib import Path

from qnn_export.bundle.folder import HOST, PROCESSOR, Bundle
from qnn_export.errors import ExportError

_MARK_WITHIN = 512  # bytes from the start


@dataclass(frozen=True)
class Output:
    path: Path
    mark: str

    def check(self, bundle: Bundle) -> None:
        """Call this before the work, so that none is lost."""
        path, folder = self.path, bundle.folder.resolve()
        if not path.parent.is_dir():
            raise ExportError(f"The folder {path.parent} does not exist. Give another --out.")
        if not os.access(path.parent, os.W_OK):
            raise ExportError(f"The folder {path.parent} is read-only. Give another --out.")
        place = path.parent.resolve() / path.name
        # `open_bundle` would take such a file for damage.
        if any(place.is_relative_to(folder / name) for name in (HOST, PROCESSOR)):
            raise ExportError(f"{path} would be among the bundle's own files. Give another --out.")
        self._check_ours()

    def write(self, *pieces: bytes) -> None:
        """Whole or not at all."""
        partial = self.path.with_name(f".qnn-export-{secrets.token_hex(8)}")
        try:
            with partial.open("xb") as file:
                file.writelines(pieces)
            self._check_ours()
            partial.replace(self.path)
        finally:
            partial.unlink(missing_ok=True)

    def _check_ours(self) -> None:
        if not os.path.lexists(self.path):
            return
        if self.path.is_file() and not self.path.is_symlink():
            with self.path.open("rb") as file:
                if self.mark.encode() in file.read(_MARK_WITHIN):
                    return
        raise ExportError(
            f"{self.path} exists, and this command did not write it. Move it, or give another"
            " --out."
        )
