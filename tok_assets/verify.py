"""Check the outputs in full: read the sources anew, encode them with the reference, and compare everything."""

import functools
import shutil
from pathlib import Path

from tok_assets import fits
from tok_assets.arrays.adaptive import adaptive_attributes
from tok_assets.arrays.counts import counts_fingerprint
from tok_assets.arrays.options import TokensOptions
from tok_assets.arrays.tokens import tokens_fingerprint
from tok_assets.arrays.verify import compare_arrays, first_change
from tok_assets.corpus import segments
from tok_assets.corpus.build import Request, read_corpora
from tok_assets.corpus.model import Corpus
from tok_assets.errors import DamagedFile, UserError
from tok_assets.hdf5.file import ArrayFile
from tok_assets.run import Run
from tok_assets.tokenizer.model import Tokenizer


def verify(run: Run, name: str) -> int:
    """Raise at the first fault of a corpus's outputs, having marked it for repair. Returns the number of documents."""
    store = run.store
    run.hold()
    stored = store.corpus(name)
    if stored is None or fits.never_fitted(store, "tokenizer"):
        raise UserError(f"The corpus `{name}` is not built. Run `tok-assets build`.")
    tokenizer = fits.kept_tokenizer(run)
    files = {asset: _stored(run, asset, name) for asset in ("tokens", "counts")}
    if run.settings.adaptive.enabled:
        files |= {"adaptive": _stored(run, "adaptive", name), "rank_map": fits.kept_rank_map(run)}
    scratch = store.work_folder("verify", name)
    shutil.rmtree(scratch, ignore_errors=True)
    try:
        (corpus,) = read_corpora([Request(run.source(name), scratch)], run.pool, run.progress)
        _require_current(corpus, tokenizer, run.tokens_options(name), files)
        compare_arrays(corpus, tokenizer, run.tokens_options(name), files, run.pool, run.progress)
        for _ in run.pool.map(functools.partial(check_segment, stored.folder), stored.segments()):
            pass
    except DamagedFile as error:
        store.mark_damaged(error.place)
        raise
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
    return corpus.n_docs


def _stored(run: Run, asset: str, name: str) -> ArrayFile:
    if file := run.store.arrays(asset, name):
        return file
    raise UserError(f"{run.store.path(asset, name)} is missing or damaged. Run `tok-assets build` to remake it.")


def _require_current(corpus: Corpus, tokenizer: Tokenizer, options: TokensOptions, files: dict[str, ArrayFile]) -> None:
    tokens, version = files["tokens"], tokens_fingerprint(corpus, tokenizer, options)
    if tokens.fingerprint != version:
        raise UserError(f"{tokens.path} is out of date{first_change(corpus, tokens)}. Run `tok-assets refresh`.")
    expected = {"counts": counts_fingerprint(version)}
    if "adaptive" in files:
        expected["adaptive"] = str(adaptive_attributes(tokens, files["rank_map"])["fingerprint"])
    for asset, wanted in expected.items():
        if files[asset].fingerprint != wanted:
            raise UserError(f"{files[asset].path} is out of date. Run `tok-assets refresh`.")


def check_segment(folder: Path, segment: segments.Segment) -> None:
    """Runs on a worker."""
    for span in segment.spans:
        segments.check_text(folder, span)
        segments.read_index(folder, span)
