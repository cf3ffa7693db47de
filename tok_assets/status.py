"""What is current, and why the rest is not. It goes by listings and fingerprints, and opens no source file."""

import os
from dataclasses import dataclass

from tok_assets import fits, pipeline
from tok_assets.arrays import rank_map as rank
from tok_assets.arrays.adaptive import adaptive_fingerprint
from tok_assets.arrays.counts import counts_fingerprint
from tok_assets.arrays.tokens import tokens_fingerprint
from tok_assets.corpus.model import Corpus
from tok_assets.errors import listing
from tok_assets.hdf5.file import ArrayFile
from tok_assets.run import Run
from tok_assets.sources.discovery import Source
from tok_assets.store import Fit

NOT_BUILT = "not built"
_OLD_EXPORT = "not made from the arrays and options as they are now"

Reasons = dict[str, str | None]  # By asset: why it is stale, or None if it is current.


@dataclass(frozen=True)
class Status:
    corpora: dict[str, Reasons]
    shared: Reasons  # The tokenizer, the rank map and the exports.
    removed: list[str]  # Corpora that have outputs but no source.
    needs_first_build: bool
    ids: str  # Changes with the tokenizer or the rank map.

    @property
    def stale(self) -> list[str]:
        return [name for name, reasons in self.corpora.items() if any(reasons.values())]

    @property
    def lacks_a_fit(self) -> bool:
        return NOT_BUILT in self.shared.values()

    @property
    def has_stale_exports(self) -> bool:
        """Whether one needs a run even if no corpus does."""
        return _OLD_EXPORT in self.shared.values()


def status_of(run: Run) -> Status:
    store, settings = run.store, run.settings
    fit = store.fit()
    rank_map = store.arrays("rank_map")
    corpora = {name: _corpus_reasons(run, source, fit, rank_map) for name, source in run.sources.items()}
    shared = {"tokenizer": _tokenizer_reason(run, fit, corpora)}
    if settings.adaptive.enabled:
        shared["rank_map"] = _rank_map_reason(run, fit, rank_map, corpora)
    if settings.export.formats:
        asset, files = pipeline.exported_asset(settings), pipeline.kept_export_inputs(run)
        inherited = f"`{asset}` is stale" if any(reasons[asset] for reasons in corpora.values()) else None
        for format in settings.export.formats:
            is_current = store.export_fingerprint(format) == pipeline.export_fingerprint(format, files, settings.export)
            shared[f"export_{format}"] = inherited if is_current else _OLD_EXPORT
    ids = f"{fit and fit.tokenizer.fingerprint} {rank_map and rank_map.fingerprint}"
    return Status(corpora, shared, removed_corpora(run), fits.never_fitted(store, "tokenizer"), ids)


def removed_corpora(run: Run) -> list[str]:
    """A source that cannot be listed says nothing of its held-out parts, so those do not count as removed."""
    unknown = {name for name, source in run.sources.items() if source.error}
    return [name for name in run.store.names() if name not in run.sources and name.rpartition(".")[0] not in unknown]


def _corpus_reasons(run: Run, source: Source, fit: Fit | None, rank_map: ArrayFile | None) -> Reasons:
    corpus = run.store.corpus(source.name)
    reasons: Reasons = {"corpus": _source_reason(run, source, corpus)}
    tokens = tokens_fingerprint(corpus, fit.tokenizer, run.tokens_options(source.name)) if corpus and fit else ""
    expected = {"tokens": (tokens, "corpus", "tokenizer"), "counts": (counts_fingerprint(tokens), "tokens", None)}
    if run.settings.adaptive.enabled:
        expected["adaptive"] = adaptive_fingerprint(tokens, rank_map) if rank_map else "", "tokens", "rank map"
    for asset, (version, upstream, shared) in expected.items():
        if (file := run.store.arrays(asset, source.name)) is None:
            reasons[asset] = "damaged" if run.store.path(asset, source.name).exists() else NOT_BUILT
        elif reasons[upstream]:
            reasons[asset] = f"`{upstream}` is stale"
        elif file.fingerprint != version:
            reasons[asset] = f"made from an earlier {upstream}{f' or {shared}' if shared else ''}"
        else:
            reasons[asset] = None
    return reasons


def _source_reason(run: Run, source: Source, corpus: Corpus | None) -> str | None:
    if source.error or corpus is None:
        return source.error or NOT_BUILT
    if not {segment.name for segment in corpus.segments()} <= set(os.listdir(corpus.folder)):
        return "damaged"
    if corpus.manifest.signature == source.signature:
        return None
    if corpus.manifest.rules != source.rules:
        return "its read settings changed"
    if (earlier_files := corpus.files()) is None:
        return "its files changed"
    before, now = ({file.path: file for file in files} for files in (earlier_files, source.files))
    changes = {
        "new": [path for path in now if path not in before],
        "changed": [path for path, file in now.items() if before.get(path, file) != file],
        "removed": [path for path in before if path not in now],
    }
    described = [f"{kind}: {listing(paths, 3)}" for kind, paths in changes.items() if paths]
    return "; ".join(described) or "the files that are passed over, or its split, changed"


def _tokenizer_reason(run: Run, fit: Fit | None, corpora: dict[str, Reasons]) -> str | None:
    if fits.never_fitted(run.store, "tokenizer"):
        return NOT_BUILT
    if fault := fits.tokenizer_fault(run.settings, fit):
        return f"{fault}; run `tok-assets build`"
    assert fit is not None
    names = fits.tokenizer_corpora(run)
    stored = [corpus for name in names if not corpora[name]["corpus"] and (corpus := run.store.corpus(name))]
    is_current = len(stored) == len(names) and fit.inputs == fits.tokenizer_inputs(run.settings, stored)
    return None if is_current else "its inputs changed; a refresh keeps it, and a build would refit it"


def _rank_map_reason(run: Run, fit: Fit | None, rank_map: ArrayFile | None, corpora: dict[str, Reasons]) -> str | None:
    if fits.never_fitted(run.store, "rank_map") or fit is None:
        return NOT_BUILT
    if fault := fits.rank_map_fault(run.settings, rank_map, fit.tokenizer):
        return f"{fault}; run `tok-assets build`"
    assert rank_map is not None
    names = fits.training_corpora(run)
    counts = [
        file.fingerprint for name in names if not corpora[name]["counts"] and (file := run.store.arrays("counts", name))
    ]
    expected = rank.rank_fingerprint(counts, fit.tokenizer.facts, run.settings.adaptive)
    is_current = run.settings.adaptive.load or (len(counts) == len(names) and rank_map.fingerprint == expected)
    return None if is_current else "the counts changed; a refresh keeps it, and a build would refit it"
