"""Read the ids that a tokenizer's post-processor adds. The reader uses this too, so it needs no library."""

from typing import Any, NamedTuple


class TemplateIds(NamedTuple):
    """The ids that a tokenizer's own template adds."""

    starts: list[int]  # Before a text.
    ends: list[int]  # After a text.
    between: list[int]  # Only in a pair of texts.


def template_ids(spec: dict[str, Any]) -> TemplateIds:
    single, pair = (_laid_out(spec.get("post_processor") or {}, key) for key in ("single", "pair"))
    at = single.index(None)
    starts, ends = ([n for n in side if n is not None] for side in (single[:at], single[at:]))
    return TemplateIds(starts, ends, [n for n in pair if n is not None and n not in single])


def _laid_out(processor: dict[str, Any], key: str) -> list[int | None]:
    """Return the ids that a post-processor makes of a "single" text or a "pair", with None in a text's place."""
    if "cls" in processor:
        return [processor["cls"][1], None, processor["sep"][1]]
    if key in processor:
        tokens = [step.get("SpecialToken") for step in processor[key]]
        return [n for token in tokens for n in (processor["special_tokens"][token["id"]]["ids"] if token else [None])]
    ids: list[int | None] = [None]
    for inner in processor.get("processors", ()):
        ids = [n for item in _laid_out(inner, key) for n in (ids if item is None else [item])]
    return ids
