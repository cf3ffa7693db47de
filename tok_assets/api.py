"""The commands from Python, and tokenizers and packed arrays that need no build folder."""

import tempfile
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from tok_assets.arrays.options import TokensOptions, lost_bytes
from tok_assets.arrays.tokens import write_tokens
from tok_assets.corpus.build import assemble
from tok_assets.corpus.model import Corpus
from tok_assets.corpus.segment_writer import SegmentWriter
from tok_assets.errors import UserError
from tok_assets.runtime.files import publish
from tok_assets.runtime.pool import Pool, batched
from tok_assets.runtime.progress import Progress
from tok_assets.runtime.settings import ComputeSettings
from tok_assets.settings import parse_table
from tok_assets.sources.discovery import Source
from tok_assets.sources.documents import Batch
from tok_assets.sources.settings import ReadSettings
from tok_assets.sources.streams import BLOCK_BYTES
from tok_assets.tokenizer.model import Tokenizer
from tok_assets.tokenizer.settings import TokenizerSettings, TrainSettings
from tok_assets.training.reader import TokenFile


def build(config: str | Path | None = None) -> None:
    """`tok-assets build`. It prints the same progress and summary, and raises `UserError` where the command fails."""
    from tok_assets.cli.build import build

    build(config)


def refresh(config: str | Path | None = None, corpora: Iterable[str] = ()) -> None:
    """`tok-assets refresh`, for these corpora or for all."""
    from tok_assets.cli.refresh import refresh

    refresh(config, [corpora] if isinstance(corpora, str) else list(corpora))


def load_tokenizer(name: str | Path | None = None, **options: Any) -> Tokenizer:
    """Load a tokenizer by hub name or path; GPT-2 by default. `options` are the keys of `[tokenizer]`."""
    from tok_assets.tokenizer.load import load

    return load(parse_table(TokenizerSettings, options | {"load": name and str(name)}, "tokenizer"), Path.cwd())


def train_tokenizer(texts: Iterable[str], **options: Any) -> Tokenizer:
    """Train a byte-level BPE on `texts`. `options` are the keys of `[tokenizer]` and `[tokenizer.train]`."""
    from tok_assets.tokenizer.train import train

    training = {key: options.pop(key) for key in TrainSettings.__dataclass_fields__ if key in options}
    settings = parse_table(TokenizerSettings, options | {"train": training}, "tokenizer")
    with tempfile.TemporaryDirectory() as folder, closing(Pool(ComputeSettings())) as pool:
        corpus = _store(texts, Path(folder), Progress())
        return train([corpus], settings, pool, lambda notice: warnings.warn(notice, stacklevel=3))


def pack(
    texts: Iterable[str],
    tokenizer: Tokenizer,
    path: str | Path,
    *,
    progress: bool = False,
    workers: int | None = None,
    special_tokens: str | None = None,
) -> TokenFile:
    """Encode a list or iterator of texts into a tokens file, on all cores and in flat memory, and open it.

    As in a build, empty and blank texts are left out, and `special_tokens` is "parse" or "text".
    """
    read = parse_table(ReadSettings, {"special_tokens": special_tokens}, "read")
    options = TokensOptions(read.special_tokens, tokenizer.lossy)
    path, told = Path(path), Progress()
    path.parent.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix=f".{path.name}.", dir=path.parent)))
        pool = stack.enter_context(closing(Pool(ComputeSettings(workers))))
        if progress:
            from tok_assets.cli.terminal import showing

            stack.enter_context(showing(told))
        corpus = _store(texts, folder, told)
        (work_folder := folder / "work").mkdir()
        written, _ = write_tokens(corpus, tokenizer, options, None, work_folder, pool, told)
        publish(written.path, path)
    if n_empty := corpus.tally["empty"]:
        warnings.warn(f"{n_empty:,} empty or blank texts were left out.", stacklevel=2)
    if n_lost := lost_bytes(written):
        warnings.warn(f"The tokenizer dropped {n_lost:,} bytes of text.", stacklevel=2)
    return TokenFile(path)


def _store(texts: Iterable[str], folder: Path, progress: Progress) -> Corpus:
    """Store the texts as a corpus, so that they can be read again, and by other processes."""
    with (folder / "texts.segment").open("wb") as file:
        writer, n_docs = SegmentWriter(file.fileno(), "texts.segment", Counter()), 0
        for batch in batched(_in_utf8(texts), lambda text: len(text) + 1, BLOCK_BYTES):
            writer.add(Batch(batch, range(n_docs, n_docs + len(batch)), ["texts"]))
            progress.expect("Reading", n_bytes := sum(map(len, batch)))(n_bytes)
            n_docs += len(batch)
        return assemble(Source("texts", ReadSettings()), folder, {"": [writer.finish()]})


def _require_row_of_texts(texts: object) -> None:
    """Refuse what can be iterated over, but would not give the texts, or not in a fixed order."""
    if isinstance(texts, str | bytes | Path):
        raise UserError("`texts` is one string or path, and not a row of documents. Put it in a list, as text.")
    if isinstance(texts, Mapping):
        raise UserError("`texts` is a dict, so its keys would be the documents. Pass `texts.values()`, or one value.")
    if isinstance(texts, set | frozenset):
        raise UserError("`texts` is a set, whose order differs from run to run. Pass `sorted(texts)`.")
    if hasattr(type(texts), "columns") or hasattr(type(texts), "column_names"):  # pandas, Polars, Arrow and datasets.
        raise UserError('`texts` is a table. Pass the column that holds the text, as strings: `texts["text"]`.')


def _in_utf8(texts: Iterable[str]) -> Iterator[bytes]:
    _require_row_of_texts(texts)
    for number, text in enumerate(texts):
        try:
            yield b"" if text is None else str.encode(text)
        except (TypeError, UnicodeEncodeError) as error:
            raise UserError(f"Text {number} is not a valid string ({error}). Repair or remove it.") from None
