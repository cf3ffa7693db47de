"""Find a tokenizer's files, on disk or on the hub, and read them."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from tok_assets.errors import UserError, listing

CONFIG = "tokenizer_config.json"
ADDED_TOKENS = "added_tokens.json"
SPECIAL_TOKENS_MAP = "special_tokens_map.json"
CHAT_TEMPLATE = "chat_template.jinja"
TOOL_TEMPLATE = "additional_chat_templates/tool_use.jinja"  # transformers takes this one for conversations with tools.

# A tokenizer's main file is the first of these that its folder, or its repository on the hub, has.
_IN_FOLDER = "tokenizer.json *vocab.json encoder.json *vocab.txt tekken*.json *.model *.model.v* *.tiktoken"
_ON_HUB = "tokenizer.json vocab.json vocab.txt tekken.json tokenizer.model spiece.model"

_parse_object = msgspec.json.Decoder(dict).decode


class Files(NamedTuple):
    """A tokenizer's main file, and a way to get the others that were published with it."""

    main: Path
    beside: Callable[[str], Path | None]  # Takes a file's name, and returns None if there is no such file.
    is_named: bool = False  # Whether the user named the main file itself, and not its folder or repository.


def find(name: str, revision: str | None, root: Path) -> Files:
    """Look `name` up as a path that starts at `root`, and failing that on the hub."""
    path = root / os.path.expanduser(name)
    if path.exists():
        main = _main_file(path, name) if path.is_dir() else path
        return Files(main, lambda file: other if (other := main.parent / file).is_file() else None, main == path)
    if not re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?", name) or re.search(r"\.(json|txt|model(\.v\w+)?|tiktoken)$", name):
        raise UserError(f"{path}: no such file or folder. Set [tokenizer] load to a tokenizer's path or hub name.")
    return _find_on_hub(name, revision)


def local_files(name: str, root: Path) -> list[Path]:
    """List every file on disk that loading `name` may read. A hub name has none."""
    if not (path := root / os.path.expanduser(name)).exists():
        return []
    patterns = ["tokenizer*.json", "*vocab.*", "*merges.txt", "encoder.json"]
    patterns += [ADDED_TOKENS, SPECIAL_TOKENS_MAP, CHAT_TEMPLATE, TOOL_TEMPLATE]
    folder, mains = (path, _main_candidates(path)) if path.is_dir() else (path.parent, [path])
    found = {*mains, *(file for pattern in patterns for file in folder.glob(pattern))}
    return sorted(file for file in found if file.is_file())


def read_bytes(path: Path) -> bytes:
    try:
        content = path.read_bytes()
    except OSError as error:
        raise UserError(f"{path}: cannot be read ({error.strerror}). Check [tokenizer] load.") from None
    if content.startswith(b"version https://git-lfs"):
        raise UserError(f"{path} is only a Git LFS pointer to the tokenizer. Run `git lfs pull` in its repository.")
    return content


def read_text(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        raise UserError(f"{path}: cannot be read as UTF-8 text ({error}). Check [tokenizer] load.") from None


def read_json(path: Path, parse: Callable[[bytes], Any] = _parse_object) -> Any:
    try:
        return parse(read_bytes(path).removeprefix(b"\xef\xbb\xbf"))
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise UserError(f"{path}: not a tokenizer's JSON ({error}). Download it again, or check the path.") from None


def _main_candidates(folder: Path) -> list[Path]:
    return next(filter(None, (sorted(folder.glob(pattern)) for pattern in _IN_FOLDER.split())), [])


def _main_file(folder: Path, name: str) -> Path:
    found = _main_candidates(folder)
    if len(found) > 1:
        raise UserError(f"{name} holds {listing(file.name for file in found)}. Set [tokenizer] load to one of them.")
    if not found:
        raise UserError(
            f"{name} holds no tokenizer.json, vocab.json with merges.txt, vocab.txt, tekken.json, .model or .tiktoken "
            "file. Check [tokenizer] load."
        )
    return found[0]


def _find_on_hub(name: str, revision: str | None) -> Files:
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    from huggingface_hub import constants, errors, hf_hub_download, try_to_load_from_cache

    constants.HF_HUB_DISABLE_TELEMETRY = True  # The variable is read on import, which the caller may have done.

    def download(file: str) -> Path | None:
        """Return None only if the file is known not to exist: going on after a failed request could give other ids."""
        try:
            return Path(hf_hub_download(name, file, revision=revision))
        except Exception as error:  # The client passes on the exceptions of its HTTP library.
            if isinstance(error, errors.LocalEntryNotFoundError):
                # A mirror answers with a bare 404, and offline the cache remembers which files are missing.
                status = getattr(getattr(error.__cause__, "response", None), "status_code", None)
                # A chat template decides no id, so a cache that lacks it still serves when the hub is out of reach.
                if status == 404 or file.endswith(".jinja") or try_to_load_from_cache(name, file, revision=revision):
                    return None
            elif isinstance(error, errors.EntryNotFoundError):
                return None
            cause = str(error.__cause__ or error).strip().partition("\n")[0]
            raise UserError(
                f"{name}: no such folder here, and the hub did not give its {file} ({cause}). "
                "Check [tokenizer] load and revision, and the network; a gated model needs HF_TOKEN."
            ) from None

    main = next(filter(None, map(download, _ON_HUB.split())), None)
    if main is None:
        raise UserError(
            f"{name}: no such folder here, and the hub has no tokenizer of that name. "
            "Check [tokenizer] load and revision."
        )
    # A repository's tokenizer.json already lists the tokens in these two older files, which saves two requests.
    needless = (ADDED_TOKENS, SPECIAL_TOKENS_MAP) if main.name == "tokenizer.json" else ()
    return Files(main, lambda file: None if file in needless else download(file))
