"""Replace one set of files by another, so that a reader finds all of the old, all of the new, or none.

A rename moves one file, and the folder cannot be swapped as a whole, because it also holds the user's files. So while
the switch lasts, each name is a symbolic link into `STAGING/current`, which is itself a link to `old`, `none` or `new`.
Moving that one link changes what every name shows. Names come and go only while it shows `none`. At the end each link
is replaced by the file that it shows, which a reader cannot notice.
"""

import os
import shutil
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote, unquote

from tok_assets.exports.manifest import MANIFEST
from tok_assets.runtime.files import sync, write_bytes

STAGING = ".tok-assets-export.partial"
SUFFIX = ".staged"  # Keeps a trainer that searches the folder for its file extension from finding a staged file.


class Switch:
    def __init__(self, folder: Path) -> None:
        self._folder, self._staging = folder, folder / STAGING

    def begin(self) -> None:
        self.settle()
        for version in "old", "none", "new":
            (self._staging / version).mkdir(parents=True)

    def staged(self, name: str, version: str = "new") -> Path:
        return self._staging / version / f"{quote(name, safe='')}{SUFFIX}"

    def replace(self, old: Collection[str], meanwhile: Callable[[], None], manifest_meanwhile: bytes) -> None:
        """Put the staged files in place of those named in `old`, and call `meanwhile` while neither can be read."""
        self.staged(MANIFEST, "none").write_bytes(manifest_meanwhile)
        try:
            for name in old:
                os.link((self._folder / name).resolve(), self.staged(name, "old"))
            os.symlink("old", self._staging / "current")
        except OSError:
            self._replace_without_links(old, meanwhile, manifest_meanwhile)
            return
        for name in old:
            self._link(name)
        self._point("none")
        meanwhile()
        self._show("new")

    def settle(self) -> None:
        """Turn the links back into files, and delete the staging folder. A switch that stopped halfway is undone."""
        if (current := self._staging / "current").is_symlink():
            if os.readlink(current) == "none":
                self._show("old")
            for name in filter(self._is_link, self._names("current")):
                self.staged(name, "current").replace(self._folder / name)
            self._sync()
            current.unlink()
        if self._staging.exists():
            shutil.rmtree(self._staging)

    def _show(self, version: str) -> None:
        names = self._names(version)
        for name in filter(self._is_link, {*self._names("old"), *self._names("new")} - {*names}):
            self._remove(name)
        for name in names:
            self._link(name)
        self._point(version)

    def _replace_without_links(self, old: Collection[str], meanwhile: Callable[[], None], manifest: bytes) -> None:
        """For file systems such as exFAT. A kill can leave some files of one export there, but never files of both."""
        new = [name for name in self._names("new") if name != MANIFEST]
        write_bytes(self._folder / MANIFEST, manifest)
        try:
            for name in {*old} - {MANIFEST}:
                self._remove(name)
            meanwhile()
            for name in *new, MANIFEST:
                (self._folder / name).parent.mkdir(exist_ok=True)
                self.staged(name).replace(self._folder / name)
        except BaseException:
            for name in {*old, *new} - {MANIFEST}:
                self._remove(name)
            raise

    def _names(self, version: str) -> list[str]:
        return [unquote(name.removesuffix(SUFFIX)) for name in sorted(os.listdir(self._staging / version))]

    def _is_link(self, name: str) -> bool:
        return (path := self._folder / name).is_symlink() and STAGING in os.readlink(path)

    def _link(self, name: str) -> None:
        (path := self._folder / name).parent.mkdir(exist_ok=True)
        staging = os.path.relpath(self._staging.resolve(), path.parent.resolve())
        self._put_link(path, f"{staging}/current/{self.staged(name).name}")

    def _point(self, version: str) -> None:
        self._sync()  # After a power failure, too, the link must not be ahead of the names.
        self._put_link(self._staging / "current", version)
        sync(self._staging)

    def _put_link(self, path: Path, target: str) -> None:
        (link := self._staging / "link").unlink(missing_ok=True)
        os.symlink(target, link)
        link.replace(path)

    def _remove(self, name: str) -> None:
        (self._folder / name).unlink(missing_ok=True)
        if "/" in name:
            with suppress(OSError):
                (self._folder / name).parent.rmdir()

    def _sync(self) -> None:
        parents = {(self._folder / name).parent for version in ("old", "new") for name in self._names(version)}
        for folder in filter(Path.is_dir, {self._folder, *parents, self._staging / "old", self._staging / "new"}):
            sync(folder)
