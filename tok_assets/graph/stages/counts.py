"""The `counts` stage."""

import numpy as np

from tok_assets.arrays.counts import counts_fingerprint, write_counts
from tok_assets.graph import pictures
from tok_assets.graph.built import all_built
from tok_assets.graph.run import Run
from tok_assets.graph.stage import Check
from tok_assets.graph.stages.array_stage import ArrayStage
from tok_assets.graph.totals import totals_as_facts
from tok_assets.hdf5.file import ArrayFile

MAX_UNKNOWN_SHARE = 0.01


def counts_sum_to_length(run: Run, name: str, file: ArrayFile) -> str | None:
    """The counts add up to the length of `tokens`."""
    total, n_tokens = int(file["counts"].sum()), run.input("tokens", name).places["tokens"].length
    return f"the counts add up to {total:,}, but there are {n_tokens:,} tokens" if total != n_tokens else None


def few_unknown_tokens(run: Run, name: str, file: ArrayFile) -> str | None:
    """At most 1% of the tokens are the unknown token."""
    facts, counts = run.input("tokenizer").tokenizer.facts, file["counts"]
    is_counted = facts.unknown not in (-1, *facts.opening) and file.attributes["vocabulary"] == facts.vocabulary
    if is_counted and (share := counts[facts.unknown] / max(counts.sum(), 1)) > MAX_UNKNOWN_SHARE:
        return f"{share:.0%} of the tokens are unknown to {facts.name}; try another tokenizer"
    return None


class CountsStage(ArrayStage):
    """How often each id occurs. The latest materialization has the totals over all corpora too."""

    name = "counts"
    inputs = ("tokens",)
    checks = (Check(counts_sum_to_length, is_blocking=True), Check(few_unknown_tokens))

    def fingerprint(self, run: Run, name: str) -> str:
        return counts_fingerprint(run.input("tokens", name).fingerprint)

    def work(self, run: Run, name: str) -> tuple[ArrayFile, float]:
        return write_counts(run.input("tokens", name), run.store.scratch, run.pool, run.progress), 0.0

    def facts(self, run: Run, name: str, value: ArrayFile) -> dict[str, object]:
        return facts_of_counts(value, [])

    def totals(self, run: Run) -> dict[str, object]:
        return totals_as_facts(run, all_built(run, run.sources).values())


def facts_of_counts(file: ArrayFile, cutoffs: list[int]) -> dict[str, object]:
    counts = np.sort(file["counts"])[::-1]
    facts: dict[str, object] = {"tokens": int(counts.sum()), "ids in use": int(np.count_nonzero(counts))}
    return facts | ({"rank and frequency": pictures.rank_frequency(counts, cutoffs)} if counts.any() else {})
