"""Which corpora go into which split of an export, and how many tokens each gives."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from tok_assets import ranges
from tok_assets.errors import UserError, listing
from tok_assets.exports.formats import Format
from tok_assets.exports.settings import ExportOptions
from tok_assets.exports.split import BATCH_DOCS, Split
from tok_assets.hdf5.layout import Int64s
from tok_assets.training.mixture import apportion, plan_mixture
from tok_assets.training.reader import VALIDATION_SHARE, Documents, TokenFile
from tok_assets.training.settings import MOST_TOKENS, MixSettings
from tok_assets.training.split import split_off

Notify = Callable[[str], None]

MOST_VALIDATION_SHARE = 0.1  # The default share grows up to this, where a trainer needs a whole batch.


def plan_splits(
    files: Sequence[TokenFile], target: Format, options: ExportOptions, mix: MixSettings | None, notify: Notify
) -> list[Split]:
    """Plan the splits of an export. Those that would have no documents are left out."""
    if mix:
        mix = replace(mix, weights=mix.weights and {name: weight for name, weight in mix.weights.items() if weight})
        left_out = plan_mixture({file.path.stem: file for file in files}, mix).left_out
        files = [file for file in files if file.path.stem not in left_out]
        if left_out:
            notify(f"[mix] leaves out {listing(left_out)}.")
    shuffle = bool(target.read_in_order or mix) if options.shuffle == "auto" else options.shuffle == "yes"
    splits = []
    for name, sides in _sides(files, target, options).items():
        if target.cuts_documents:
            sides = _cut(name, sides, options.max_seq_len, notify)
        if not (corpora := [side for side in sides if len(side)]):
            continue
        wanted = [corpus.n_tokens for corpus in corpora]
        if name == "train":
            wanted = _mixed(sides, mix, notify) if mix else wanted
            wanted = _within_budget(wanted, options.max_tokens, shuffle, notify)
        splits.append(Split(name, corpora, wanted, options.seed if shuffle else None))
        if not splits[-1].n_docs:
            raise UserError(f"A budget of {sum(wanted):,} tokens leaves no room for text. Raise it.")
    return splits


def _sides(files: Sequence[TokenFile], target: Format, options: ExportOptions) -> dict[str, Sequence[Documents]]:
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
    by, share = options.validation_by, options.validation or VALIDATION_SHARE
    if by == "auto":
        by = "tail" if target.needs_validation else "hash"
    if target.needs_whole_batch and not options.validation:
        n_missing = options.batch_tokens + 1 - sum(file.n_tokens for file in validation)
        needed = 1.5 * n_missing / sum(file.n_tokens for file in donors)  # A tail may come out a quarter short.
        share = max(share, min(needed, MOST_VALIDATION_SHARE))
    kept, given = split_off(train, donors, share, by)
    # The tail of a cut document gets a separator in the export, which its side of the split does not count.
    return {"train": kept, "val": [*validation, *map(_Heads, given)], "test": test}


def _mixed(corpora: Sequence[Documents], mix: MixSettings, notify: Notify) -> list[int]:
    """Plan the mixture again for what the export has of each corpus, which a split or a cut has made less."""
    by_name = {corpus.file.path.stem: corpus for corpus in corpora}
    mixture = plan_mixture(by_name, replace(mix, max_epochs=None) if mix.budget else mix)
    wanted = [mixture.corpora[corpus.file.path.stem].tokens for corpus in corpora if len(corpus)]
    excess = max(portion.epochs for portion in mixture.corpora.values()) / (mix.max_epochs or math.inf)
    if mix.budget and excess > 1:
        wanted = apportion(int(mixture.tokens / excess), wanted)
        notify(f"Only {sum(wanted):,} of the mixture's {mixture.tokens:,} tokens can be filled within `max_epochs`.")
    return wanted


def _within_budget(wanted: list[int], max_tokens: int, shuffle: bool, notify: Notify) -> list[int]:
    total = sum(wanted)
    if max_tokens > total:
        notify(f"`max_tokens` is {max_tokens:,}, but only {total:,} can be filled. Set [mix] tokens to repeat data.")
    if not 0 < max_tokens < total:
        return wanted
    kept = "a random sample" if shuffle else "its start (shuffle for a random sample)"
    notify(f"`max_tokens` cuts {total - max_tokens:,} of {total:,} training tokens. Each corpus gives {kept}.")
    return apportion(max_tokens, wanted)


def _cut(split: str, corpora: Sequence[Documents], length: int, notify: Notify) -> list[Documents]:
    heads = [_Heads(corpus, length) for corpus in corpora]
    if n_lost := sum(corpus.n_lost for corpus in heads):
        n_cut = sum(corpus.n_cut for corpus in heads)
        notify(f"`max_seq_len` = {length:,} cuts {n_lost:,} tokens off {n_cut:,} of the {split} documents.")
    return [*heads]


class _Heads(Documents):
    """The first `length` ids of each document. `n_tokens` counts just what is written, for budgets and mixtures."""

    n_tokens = n_cut = n_lost = 0

    def __init__(self, corpus: Documents, length: int = MOST_TOKENS) -> None:
        super().__init__(corpus.file, corpus._chosen, corpus._omitted)
        self._length = length
        for indices in ranges.batches(len(corpus), BATCH_DOCS):
            starts, stops = corpus.spans(indices)
            excess = np.maximum(stops - starts - length, 0)
            self.n_cut += int(np.count_nonzero(excess))
            self.n_lost += int(excess.sum())
            self.n_tokens += int((stops - starts - excess).sum()) + len(indices) * corpus.file.n_leading
            corpus.file.mapped.release_pages()

    def spans(self, indices: Int64s) -> tuple[Int64s, Int64s]:
        starts, stops = super().spans(indices)
        return starts, np.minimum(stops, starts + self._length)
