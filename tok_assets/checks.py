"""What is checked of each output. Dagster shows these as asset checks, and every other way in runs them too.

None takes a pass over the arrays. The writer has checked every separator and id on its way in, and
each later stage checks the checksums of what it reads; here a sample is read back from the disk.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tok_assets.arrays import rank_map as rank
from tok_assets.arrays.options import TokensOptions
from tok_assets.arrays.tokens import reference_for
from tok_assets.arrays.verify import reference_ids
from tok_assets.corpus.dedup import repeated_share
from tok_assets.corpus.model import Corpus
from tok_assets.errors import Damaged
from tok_assets.hdf5.file import ArrayFile
from tok_assets.hdf5.layout import Ids
from tok_assets.run import Run
from tok_assets.tokenizer.model import LARGE_JSON_BYTES, Tokenizer
from tok_assets.tokenizer.reference import Reference

SAMPLE_DOCS = 8
SAMPLE_SPACING = 1 << 20  # Tokens for each beyond two, so that many small corpora cost little.
SAMPLE_STRETCH = 1 << 16  # Tokens from each sampled document on, and the longest text that is encoded again.
MAX_UNKNOWN_SHARE = 0.01
MAX_REPEATED_SHARE = 0.05
MAX_HEAD_LOSS = 0.05


class Subject:
    """One corpus's stored outputs, loaded as the checks ask for them."""

    def __init__(self, run: Run, name: str | None) -> None:
        self.run, self.name = run, name

    def arrays(self, asset: str) -> ArrayFile:
        return ArrayFile.open(self.run.store.path(asset, None if asset == "rank_map" else self.name))

    @functools.cached_property
    def tokens(self) -> ArrayFile:
        return self.arrays("tokens")

    @functools.cached_property
    def corpus(self) -> Corpus:
        corpus = self.run.store.corpus(self.name or "")
        assert corpus is not None
        return corpus

    @property
    def tokenizer(self) -> Tokenizer:
        fit = self.run.once("checks' tokenizer", self.run.store.fit)
        assert fit is not None
        return fit.tokenizer

    @functools.cached_property
    def sample(self) -> list[tuple[int, Ids, np.ndarray]]:
        """Evenly spread stretches: the first document's number, the ids, and where documents start among them."""
        n_docs, n_tokens = self.tokens.places["docs"].length, self.tokens.places["tokens"].length
        sample = []
        n_sampled = min(SAMPLE_DOCS, 2 + n_tokens // SAMPLE_SPACING)
        for number in sorted({at * n_docs // n_sampled for at in range(n_sampled)} if n_docs else ()):
            docs = np.append(self.tokens.read("docs", number, min(number + SAMPLE_STRETCH // 16, n_docs)), n_tokens)
            start = int(np.clip(docs[0], 0, n_tokens - 1))
            ids = self.tokens.read("tokens", start, min(start + SAMPLE_STRETCH, n_tokens))
            sample.append((number, ids, docs - start))
        return sample


@dataclass(frozen=True)
class Check:
    asset: str
    is_blocking: bool
    find_fault: Callable[[Subject], str | None]

    @property
    def name(self) -> str:
        return self.find_fault.__name__


def no_skipped_records(subject: Subject) -> str | None:
    """Every file and record could be read."""
    n_skipped = subject.corpus.tally["skipped"]
    report = subject.run.store.report_path(subject.corpus.name)
    return f"{n_skipped:,} records or files were skipped; {report} lists them" if n_skipped else None


def few_repeated_documents(subject: Subject) -> str | None:
    """At most 5% of the documents repeat an earlier one."""
    share = repeated_share(subject.corpus)
    return f"{share:.0%} of the documents are repeats; dedup = true drops them" if share > MAX_REPEATED_SHARE else None


def separators_in_place(subject: Subject) -> str | None:
    """A separator stands at each of `docs`."""
    for number, ids, starts in subject.sample:
        inside = starts[:-1][starts[:-1] < len(ids)]
        if (np.diff(starts) <= 0).any() or starts[0] or (ids[inside] != subject.tokenizer.separator).any():
            return f"a separator is out of place at or after document {number}"
    return None


def ids_in_range(subject: Subject) -> str | None:
    """Every id is below `vocab_size`."""
    highest = max((int(ids.max()) for _, ids, _ in subject.sample), default=0)
    return f"the id {highest} is not in the vocabulary" if highest >= subject.tokenizer.vocab_size else None


def sample_matches_reference(subject: Subject) -> str | None:
    """Sampled documents have the ids that `tokenizers` gives for their whole text."""
    corpus, tokenizer = subject.corpus, subject.tokenizer
    texts = {number: corpus.document(number, SAMPLE_STRETCH).text for number, _, _ in subject.sample}
    texts = {number: text for number, text in texts.items() if len(text.encode()) < SAMPLE_STRETCH - 4}
    if not texts:
        return None
    options = subject.run.tokens_options(corpus.name)
    if reference := local_reference(subject.run, tokenizer, options):
        encoded = reference.encode([*texts.values()])
    else:
        encoded = reference_ids(subject.tokens, tokenizer, options, [*texts.values()], subject.run.pool)
    references = dict(zip(texts, encoded, strict=True))
    for number, ids, starts in subject.sample:
        if number in references:
            expected = np.append(tokenizer.facts.opening, references[number])
            if len(expected) != starts[1] or not np.array_equal(ids[: len(expected)], expected[: len(ids)]):
                return f"document {number} does not have the reference's ids"
    return None


def local_reference(run: Run, tokenizer: Tokenizer, options: TokensOptions) -> Reference | None:
    """None for a large tokenizer, which a worker has in memory already; but with Dask, text stays off the network."""
    if len(tokenizer.json) > LARGE_JSON_BYTES and not run.settings.compute.scheduler:
        return None
    return run.once(
        ("reference", tokenizer.fingerprint, options.parses_special), lambda: reference_for(tokenizer, options)
    )


def counts_sum_to_length(subject: Subject) -> str | None:
    """The counts add up to the length of `tokens`."""
    total, n_tokens = int(subject.arrays("counts")["counts"].sum()), subject.tokens.places["tokens"].length
    return f"the counts add up to {total:,}, but there are {n_tokens:,} tokens" if total != n_tokens else None


def few_unknown_tokens(subject: Subject) -> str | None:
    """At most 1% of the tokens are the unknown token."""
    facts, counts = subject.tokenizer.facts, subject.arrays("counts")["counts"]
    share = counts[facts.unknown] / max(counts.sum(), 1) if facts.unknown not in (-1, *facts.opening) else 0
    return (
        f"{share:.0%} of the tokens are unknown to {facts.name}; try another tokenizer"
        if share > MAX_UNKNOWN_SHARE
        else None
    )


def map_is_ordered_permutation(subject: Subject) -> str | None:
    """`map` and `inverse` undo each other, and ranks follow falling counts."""
    return rank.map_fault(subject.arrays("rank_map"))


def rank_map_has_not_drifted(subject: Subject) -> str | None:
    """The head cluster covers nearly as many of today's training tokens as it would after a refit."""
    run, rank_map = subject.run, subject.arrays("rank_map")

    def measure() -> str | None:
        files = (run.store.arrays("counts", name) for name, source in run.sources.items() if source.role == "train")
        vocabulary = rank_map.attributes["tokenizer_vocabulary"]
        usable = (file for file in files if file and file.attributes["vocabulary"] == vocabulary)
        counts = rank.total_counts(usable, rank_map.attributes["vocab_size"])
        n_head = int(next(iter(rank_map["cutoffs"]), len(counts)))
        kept, best = (
            counts[ids[:n_head]].sum() / max(counts.sum(), 1) for ids in (rank_map["inverse"], rank.ids_by_rank(counts))
        )
        drift = f"the head cluster covers {kept:.0%} of today's tokens; after a build it would cover {best:.0%}"
        return drift if best - kept > MAX_HEAD_LOSS else None

    return run.once("drift", measure)


CHECKS = (
    Check("corpus", False, no_skipped_records),
    Check("corpus", False, few_repeated_documents),
    Check("tokens", True, separators_in_place),
    Check("tokens", True, ids_in_range),
    Check("tokens", True, sample_matches_reference),
    Check("counts", True, counts_sum_to_length),
    Check("counts", False, few_unknown_tokens),
    Check("rank_map", True, map_is_ordered_permutation),
    Check("adaptive", False, rank_map_has_not_drifted),
)


def fault_of(subject: Subject, check: Check) -> str | None:
    """An output that fails a blocking check is marked, so that the next build makes it anew."""
    run, name = subject.run, subject.name

    def work() -> str | None:
        fault = check.find_fault(subject)
        if fault and check.is_blocking:
            run.store.mark_damaged(run.store.path(check.asset, name))
        return fault

    return run.once(("check", check.name, name), work)


def require(run: Run, asset: str, name: str | None) -> None:
    subject = Subject(run, name)
    for check in CHECKS:
        if check.asset == asset and check.is_blocking and (fault := fault_of(subject, check)):
            raise Damaged(
                f"{run.store.path(asset, name)} is damaged: {fault}. Run `tok-assets build` to remake it.",
                run.store.path(asset, name),
            )
