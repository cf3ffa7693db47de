"""An export from start to end: sort the corpora into splits, and hand each split to the format's writer."""

from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

from tok_assets.errors import UserError
from tok_assets.exports.folder import export_folder
from tok_assets.exports.formats import FORMATS, Format
from tok_assets.exports.job import Job, Written
from tok_assets.exports.scattered import warm_cache
from tok_assets.exports.selection import Selection
from tok_assets.exports.settings import ExportOptions
from tok_assets.training.reader import VALIDATION_SHARE, Documents, TokenFile, require_one_vocabulary
from tok_assets.training.split import held_out_siblings, split_off


def export(
    format: str,
    paths: Sequence[Path],
    out: Path,
    options: ExportOptions,
    *,
    add_held_out: bool = True,
    workers: int | None = None,
) -> list[Written]:
    """Write the corpora in `paths` to `out`, in place of any earlier export.

    `add_held_out` also takes their held-out corpora, from the files that lie beside them.
    """
    if format not in FORMATS:
        raise UserError(f"There is no export format {format!r}. Choose one of {', '.join(FORMATS)}.")
    target, write = FORMATS[format], import_module(f"tok_assets.exports.formats.{format}").write
    files = _open(paths, add_held_out)
    if target.uint16_only and files[0].tokens.itemsize > 2:
        raise UserError(
            f"{format} holds ids below 65,536, and this vocabulary has {files[0].vocab_size:,}. "
            "Export as megatron or datatrove, or use a smaller tokenizer."
        )
    if 0 < options.max_tokens <= files[0].n_leading:
        raise UserError(f"`max_tokens` is {options.max_tokens}, which leaves no room for text. Raise it.")

    shuffle = target.read_in_order if options.shuffle == "auto" else options.shuffle == "yes"
    seed = options.seed if shuffle else None
    selections = [
        Selection(name, corpora, seed, options.max_tokens if name == "train" else 0)
        for name, corpora in _splits(files, target, options).items()
        if any(map(len, corpora))
    ]
    with export_folder(Path(out), [file.path.stem for file in files]) as folder:
        if shuffle and not options.max_tokens:
            warm_cache([file.mapped for file in files])
        return [written for selection in selections for written in write(Job(selection, folder, options, workers))]


def _open(paths: Sequence[Path], add_held_out: bool) -> list[TokenFile]:
    chosen = [TokenFile(path) for path in paths]
    siblings = held_out_siblings([file for file in chosen if file.split == "train"]) if add_held_out else []
    files = list({file.path.resolve(): file for file in chosen + siblings if len(file)}.values())
    if not files:
        raise UserError("There are no documents to export. Add text to a corpus and run `tok-assets build`.")
    require_one_vocabulary(files)
    return files


def _splits(files: Sequence[TokenFile], target: Format, options: ExportOptions) -> dict[str, Sequence[Documents]]:
    train, validation, test = ([f for f in files if f.split == split] for split in ("train", "validation", "test"))
    if not (options.validation or options.validation_by != "auto" or target.needs_validation):
        return {"train": train, "val": validation, "test": test}

    # As in TokenFile.hold_out: a corpus validates on its validation data, else its test data, else a share.
    validated = {file.family for file in validation}
    validation += [file for file in test if file.family not in validated]
    test = [file for file in test if file.family in validated]
    donors = [file for file in train if file.family not in {held_out.family for held_out in validation}]
    if not donors:
        return {"train": train, "val": validation, "test": test}
    by = options.validation_by
    if by == "auto":
        by = "tail" if target.needs_validation else "hash"
    kept, given = split_off(train, donors, options.validation or VALIDATION_SHARE, by)
    return {"train": kept, "val": [*validation, *given], "test": test}
