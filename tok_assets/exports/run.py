"""An export from start to end: sort the corpora into splits, and hand each split to the format's writer."""

import os
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

from tok_assets.errors import UserError, listing
from tok_assets.exports.batch import needs_mask
from tok_assets.exports.folder import NewExport, comparing, writing
from tok_assets.exports.formats import FORMATS
from tok_assets.exports.job import Job
from tok_assets.exports.plan import plan_splits
from tok_assets.exports.report import Report
from tok_assets.exports.settings import ExportOptions
from tok_assets.exports.tokenizer_files import add_tokenizer
from tok_assets.runtime.page_cache import load_whole
from tok_assets.tokenizer.model import Tokenizer
from tok_assets.training.reader import TokenFile, require_one_vocabulary
from tok_assets.training.settings import MixSettings
from tok_assets.training.split import held_out_siblings


def export(
    format: str,
    paths: Sequence[Path],
    out: Path,
    options: ExportOptions,
    *,
    add_held_out: bool = True,
    workers: int | None = None,
    fingerprint: str = "",
    tokenizer: Tokenizer | None = None,
    mix: MixSettings | None = None,
    verifies: bool = False,
) -> Report:
    """Write the corpora in `paths` to `out`, in place of any earlier export.

    `add_held_out` also takes their held-out corpora, from the files that lie beside them. `fingerprint` is stored for
    `stored_export` to give back. `tokenizer` is the build's. `mix` is the table `[mix]`.

    With `verifies`, each byte is compared with `out` and not written; a fault raises `Damaged` and makes the export
    stale. A checksum would not do: it would pass an export that was made from a tokens file while that was damaged.
    """
    files = _open(format, paths, add_held_out)
    target, write = FORMATS[format], import_module(f"tok_assets.exports.formats.{format}").write
    notices: list[str] = []
    if options.packing != "none" and not target.packs_rows:
        notices.append(f"`packing` is for parquet only, and is not used for {format}.")
    with comparing(out) if verifies else writing(out, fingerprint) as folder:
        splits = plan_splits(files, target, options, mix, notices.append)
        if any(split.is_scattered for split in splits) and not options.max_tokens:
            load_whole({file.path: os.fstat(file.mapped.fileno()).st_size for file in files})
        jobs = (Job(split, folder, options, workers, notices.append) for split in splits)
        written = tuple(file for job in jobs for file in write(job))
        notices += add_tokenizer(folder, files, tokenizer, target)
        report = Report(written, tuple(row for split in splits for row in split.taken()), tuple(dict.fromkeys(notices)))
        if isinstance(folder, NewExport):
            folder.commit([file.path.stem for file in files], report, target.caches)
    return report


def _open(format: str, paths: Sequence[Path], add_held_out: bool) -> list[TokenFile]:
    if format not in FORMATS:
        raise UserError(f"There is no export format {format!r}. Choose one of {', '.join(FORMATS)}.")
    chosen = [TokenFile(path) for path in paths]
    siblings = held_out_siblings([file for file in chosen if file.split == "train"]) if add_held_out else []
    files = list({file.path.resolve(): file for file in chosen + siblings if len(file)}.values())
    if not files:
        raise UserError("There are no documents to export. Add text to a corpus and run `tok-assets build`.")
    require_one_vocabulary(files)
    if not FORMATS[format].holds_mask and (masked := [file.path.stem for file in files if needs_mask(file)]):
        raise UserError(
            f"The format {format} cannot hold the mask of the conversations in {listing(masked)}, so a trainer would "
            'learn the prompts too. Export as parquet, or if that is meant, set train_on = "all" and build again.'
        )
    return files
