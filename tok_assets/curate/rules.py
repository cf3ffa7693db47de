"""The table of rules. Each sees only what those above it have kept, so a document is listed under one rule."""

from tok_assets.curate import contamination, exact, near, own_filter, sample, where
from tok_assets.curate.rule import Rule, SharedRule
from tok_assets.curate.settings import CurateSettings
from tok_assets.sources.settings import ReadSettings

RULES = (
    Rule("sample", lambda read, _: read.sample < 1, sample.not_drawn),
    Rule("where", lambda read, _: read.where, where.unwanted),
    Rule("filter", lambda read, _: read.filter, own_filter.rejected),
    Rule("dedup", lambda read, _: read.dedup, exact.repeats),
    Rule("held-out copy", lambda _, curate: not curate.keep_held_out_copies, exact.held_out_copies, True),
    Rule("contaminated", lambda _, curate: curate.decontaminate, contamination.contaminated, True),
)

# These come last, so that no document is dropped in favour of a copy that another rule then drops too.
SHARED_RULES = (
    SharedRule("duplicate", lambda curate: curate.duplicates, exact.duplicates),
    SharedRule("near-duplicate", lambda curate: curate.duplicates == "near", near.near_duplicates),
)


def shared_rules(curate: CurateSettings) -> list[SharedRule]:
    return [rule for rule in SHARED_RULES if rule.applies(curate)]


def held_out_rules(read: ReadSettings, curate: CurateSettings) -> set[str]:
    """The names of the rules that compare a training corpus with the held-out ones."""
    return {rule.name for rule in RULES if rule.needs_held_out and rule.applies(read, curate)}
