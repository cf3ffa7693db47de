"""What the UI shows of each output. Text from a corpus goes in as plain text, never as Markdown."""

from typing import Any

import dagster as dg
import numpy as np

from tok_assets.arrays.options import lost_bytes
from tok_assets.corpus.model import Corpus
from tok_assets.errors import printable
from tok_assets.hdf5.file import ArrayFile
from tok_assets.orchestration import pictures
from tok_assets.run import Run

PREVIEW_BYTES = 300
PREVIEW_TOKENS = 24

Metadata = dict[str, Any]


def metadata_of(run: Run, asset: str, name: str | None) -> Metadata:
    store = run.store
    if asset == "tokenizer":
        return _tokenizer(run)
    if asset.startswith("export_"):
        folder = store.export_folder(asset.removeprefix("export_"))
        return {"path": dg.MetadataValue.path(folder), "bytes": sum(path.stat().st_size for path in folder.iterdir())}
    corpus = store.corpus(name) if name else None
    if asset == "corpus":
        assert corpus is not None
        metadata = _corpus(run, corpus)
    else:
        file = ArrayFile.open(store.path(asset, name))
        metadata = {"path": dg.MetadataValue.path(file.path), "fingerprint": file.fingerprint}
        metadata |= _arrays(file, corpus) if "tokens" in file.places else _counts(file)
    outcome = run.outcomes.get((asset, name))
    metadata["share reused"] = round(outcome.reused_share, 3) if outcome else 1.0
    if outcome and corpus:
        metadata["MB of text per second"] = round(corpus.n_bytes / 1e6 / outcome.seconds, 1)
    return metadata


def _tokenizer(run: Run) -> Metadata:
    fit = run.store.fit()
    assert fit is not None
    facts = fit.tokenizer.facts
    return {
        "path": dg.MetadataValue.path(run.store.tokenizer_path),
        "name": printable(facts.name),
        "vocab_size": facts.vocab_size,
        "separator": printable(f"{facts.separator_token} (id {facts.separator})"),
        "bos": facts.bos,
        "vocabulary": facts.vocabulary,
    }


def _corpus(run: Run, corpus: Corpus) -> Metadata:
    metadata: Metadata = {
        "documents": corpus.n_docs,
        "bytes": corpus.n_bytes,
        "split": corpus.manifest.role,
        **{key: corpus.tally[key] for key in ("empty", "skipped", "repeats", "passed over", "markers")},
        "path": dg.MetadataValue.path(corpus.folder),
        "fingerprint": corpus.fingerprint,
    }
    if (report := run.store.report_path(corpus.name)).exists():
        metadata["report"] = dg.MetadataValue.path(report)
    if corpus.n_docs:
        text, file, line = corpus.document(0, PREVIEW_BYTES)
        metadata["preview"] = dg.MetadataValue.text(printable(f"{file}:{line}: {text}"))
        metadata["document lengths"] = dg.MetadataValue.md(pictures.document_lengths(corpus.segments()))
    return metadata


def _arrays(file: ArrayFile, corpus: Corpus | None) -> Metadata:
    n_tokens = file.places["tokens"].length
    first_ids = file.read("tokens", 0, min(n_tokens, PREVIEW_TOKENS))
    metadata = {"documents": file.places["docs"].length, "tokens": n_tokens, "preview": " ".join(map(str, first_ids))}
    metadata["bytes dropped"] = lost_bytes(file)
    return metadata | ({"bytes per token": round(corpus.n_bytes / n_tokens, 3)} if corpus and n_tokens else {})


def _counts(file: ArrayFile) -> Metadata:
    counts = np.sort(file["counts"])[::-1]
    cutoffs = file["cutoffs"].tolist() if "cutoffs" in file.places else []
    metadata: Metadata = {"tokens": int(counts.sum()), "ids in use": int(np.count_nonzero(counts))}
    if cutoffs:
        metadata["cutoffs"] = ", ".join(map(str, cutoffs))
    if counts.any():
        metadata["rank and frequency"] = dg.MetadataValue.md(pictures.rank_frequency(counts, cutoffs))
    return metadata
