"""Takes a corpus through the table of rules."""

from collections.abc import Callable
from typing import NamedTuple

from tok_assets.corpus.model import Corpus
from tok_assets.curate.rule import Context, Drops, Rule
from tok_assets.curate.rules import RULES, shared_rules
from tok_assets.errors import UserError, suggestion


class Verdict(NamedTuple):
    rule: str
    corpus: Corpus  # The documents that the rule was given.
    drops: Drops


class Selection(NamedTuple):
    kept: Corpus
    verdicts: tuple[Verdict, ...] = ()

    def after(self, rule: str, drops: Drops) -> "Selection":
        return Selection(self.kept.without(drops.numbers), (*self.verdicts, Verdict(rule, self.kept, drops)))

    @property
    def counts(self) -> dict[str, int]:
        return {each.rule: len(each.drops.numbers) for each in self.verdicts if len(each.drops.numbers)}


def select(corpus: Corpus, training: Callable[[], list[Corpus]], context: Context) -> Selection:
    """`training` gives all training corpora, and is called only if a rule needs them."""
    selection = _by_own_rules(corpus, context)
    if corpus.manifest.role == "train":
        context.once("names", lambda: _check_names(context))
        if shared_rules(context.settings):
            selection = context.once("shared", lambda: _by_shared_rules(training(), context))[corpus.name]
    if not selection.kept.n_docs:
        counts = ", ".join(f"{rule} drops {count:,}" for rule, count in selection.counts.items())
        raise UserError(
            f"No document of the corpus `{corpus.name}` is left: {counts}. Change that rule, or remove the corpus."
        )
    return selection


def _by_own_rules(corpus: Corpus, context: Context) -> Selection:
    def applies(rule: Rule) -> object:
        can_apply = not rule.needs_held_out or (corpus.manifest.role == "train" and context.held_out)
        return can_apply and rule.applies(context.sources[corpus.name].settings, context.settings)

    def work() -> Selection:
        selection = Selection(corpus)
        for rule in filter(applies, RULES):
            if selection.kept.n_docs:
                selection = selection.after(rule.name, rule.find(selection.kept, context))
        return selection

    return context.once(("own", corpus.name), work)


def _by_shared_rules(corpora: list[Corpus], context: Context) -> dict[str, Selection]:
    prefer = context.settings.prefer
    corpora = sorted(corpora, key=lambda each: ([*prefer, each.name].index(each.name), each.name))
    selections = [_by_own_rules(corpus, context) for corpus in corpora]
    for rule in shared_rules(context.settings):
        found = rule.find([each.kept for each in selections], context)
        selections = [each.after(rule.name, drops) for each, drops in zip(selections, found, strict=True)]
    return {each.kept.name: each for each in selections}


def _check_names(context: Context) -> None:
    table = context.settings
    training = [name for name, source in context.sources.items() if source.role == "train"]
    held_out = [name for name in context.sources if name not in training]
    if table.decontaminate and not held_out:
        raise UserError("[curate] decontaminate is set, but no corpus is held out. Add one, or set its `role`.")
    for name in table.decontaminate if isinstance(table.decontaminate, tuple) else ():
        if name not in held_out:
            raise UserError(f"[curate] decontaminate: `{name}` is no held-out corpus. {suggestion(name, held_out)}")
    for name in table.prefer:
        if name not in training:
            raise UserError(f"[curate] prefer: `{name}` is no training corpus. {suggestion(name, training)}")
