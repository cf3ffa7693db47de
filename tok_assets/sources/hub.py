"""Datasets on the Hugging Face Hub, as `hf://datasets/OWNER/NAME[@REVISION]/PATH`.

The Hub limits calls to its API, and its file system makes several for each file that is opened. Here a listing pins
the commit, so that reading needs no call at all and cannot see a later change.
"""

import os
import re
from typing import Any
from urllib.parse import quote, unquote

_DATASET = re.compile(
    r"hf://datasets/(?P<repository>[^/@]+/[^/@]+)(?:@(?P<revision>refs/(?:convert|pr)/[^/]+|[^/]+))?(?:/(?P<path>.*))?"
)


def is_dataset(url: str) -> bool:
    return _DATASET.fullmatch(url) is not None


def find(url: str, *, recursive: bool) -> tuple[str, dict[str, dict[str, Any]]]:
    """The pinned URL of a folder, or of a file's folder, and its files by relative path, as fsspec has them."""
    hub, (repository, revision, path) = _library(), _parsed(url)
    api = hub.HfApi()
    commit = api.dataset_info(repository, revision=revision and unquote(revision), expand=["sha"]).sha
    pinned = {"revision": commit, "repo_type": "dataset"}
    try:
        entries = list(api.list_repo_tree(repository, path, recursive=recursive, **pinned))
    except hub.errors.EntryNotFoundError:  # The path is no folder, but it may be a file.
        entries, path = api.get_paths_info(repository, [path], **pinned), path.rpartition("/")[0]
    files = {
        entry.path.removeprefix(path and f"{path}/"): {"type": "file", "size": entry.size, "blob_id": entry.blob_id}
        for entry in entries
        if isinstance(entry, hub.hf_api.RepoFile)
    }
    return f"hf://datasets/{repository}@{commit}/{path}".rstrip("/"), files


def fetch(url: str, start: int, stop: int) -> bytes:
    """A range of a file whose URL starts with one that `find` gave."""
    hub, (repository, commit, path) = _library(), _parsed(url)
    headers = hub.utils.build_hf_headers() | {"Range": f"bytes={start}-{stop - 1}", "Accept-Encoding": "identity"}
    address = f"{hub.constants.ENDPOINT}/datasets/{repository}/resolve/{commit}/{quote(path)}"
    response = hub.utils.http_backoff("GET", address, headers=headers, timeout=hub.constants.HF_HUB_DOWNLOAD_TIMEOUT)
    hub.utils.hf_raise_for_status(response)
    return response.content if response.status_code == 206 else response.content[start:stop]


def _parsed(url: str) -> tuple[str, str | None, str]:
    parts = _DATASET.fullmatch(url)
    assert parts is not None
    return parts["repository"], parts["revision"], parts["path"] or ""


def _library() -> Any:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")  # The library reads this when it is imported.
    import huggingface_hub.hf_api

    return huggingface_hub
