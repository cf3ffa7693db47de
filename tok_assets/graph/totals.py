"""Figures and pictures over several corpora. The UI and the report show the same ones."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from tok_assets.arrays.counts import counts_fingerprint
from tok_assets.graph import pictures
from tok_assets.graph.built import Built
from tok_assets.graph.pictures import Picture
from tok_assets.graph.run import Run


class Totals(NamedTuple):
    n_docs: int
    n_dropped: int
    n_bytes: int
    n_tokens: int

    @property
    def bytes_per_token(self) -> float:
        return self.n_bytes / max(self.n_tokens, 1)


def totals_of(corpora: Collection[Built]) -> Totals:
    return Totals(
        sum(each.corpus.n_docs for each in corpora),
        sum(sum(each.selection.counts.values()) for each in corpora if each.selection),
        sum(each.corpus.n_bytes for each in corpora),
        sum(each.n_tokens for each in corpora),
    )


def pictures_of(run: Run, corpora: Collection[Built]) -> list[Picture]:
    """A picture of the documents' lengths, and one of rank against frequency if every corpus has its counts."""
    if not any(each.corpus.n_docs for each in corpora):
        return []
    lengths = pictures.document_lengths(segment for each in corpora for segment in each.corpus.segments())
    counts = 0
    for each in corpora:
        file = run.stored("counts", each.corpus.name)
        if not file or file.fingerprint != counts_fingerprint(each.tokens.fingerprint):
            return [lengths]
        counts += file["counts"]
    return [lengths, pictures.rank_frequency(np.sort(counts)[::-1], [])]


def totals_as_facts(run: Run, corpora: Collection[Built]) -> dict[str, object]:
    totals = totals_of(corpora)
    facts: dict[str, object] = {
        "number": len(corpora),
        "documents": totals.n_docs,
        "documents left out": totals.n_dropped,
        "bytes": totals.n_bytes,
        "tokens": totals.n_tokens,
        "training tokens": sum(each.n_tokens for each in corpora if each.corpus.manifest.role == "train"),
        "bytes per token": round(totals.bytes_per_token, 3),
    }
    facts |= dict(zip(("document lengths", "rank and frequency"), pictures_of(run, corpora), strict=False))
    return {f"all corpora: {key}": fact for key, fact in facts.items()}
