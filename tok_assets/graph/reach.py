"""Telling a source that was removed from one whose disk is not mounted."""

import os
from pathlib import Path

from tok_assets.sources.listing import is_remote, split_glob
from tok_assets.sources.names import clutter_reason, is_script, is_side_file


def may_be_unmounted(location: str) -> bool:
    """Whether the folder that held this source is missing, or has only what an empty mount point may have."""
    folder = Path(split_glob(location)[0]).parent
    return not is_remote(location) and all(map(_is_no_data, os.listdir(folder) if folder.is_dir() else []))


def _is_no_data(name: str) -> bool:
    return bool(clutter_reason(name)) or is_side_file(name) or is_script(name)
