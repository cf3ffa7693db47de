"""The fast lane for WordPiece and Unigram: splintr, which is two to four times as fast as the reference.

Tokenizers get in by an allow-list of their steps. Each entry has a sweep of every code point in test_splintr_lane.py.
"""

import numpy as np

from tok_assets.hdf5.layout import Ids, Int64s
from tok_assets.runtime.memory import return_freed_memory
from tok_assets.sources.documents import BORDER
from tok_assets.tokenizer.lanes import disputed
from tok_assets.tokenizer.lanes.lane import Lane, Recipe
from tok_assets.tokenizer.model import Facts
from tok_assets.tokenizer.reference import is_special, unforgeable
from tok_assets.tokenizer.spec import PREPEND_SPACE, Spec, exact_json, model_type, replace_step, special_token, steps_of

_ONE_SPACE = replace_step("Regex", " {2,}", " ")
# The Unigram families, as the normalizers that follow SentencePiece's own, and the pre-tokenizer's steps. A Metaspace
# step is named by when it puts a space before a text.
UNIGRAM_FAMILIES: list[tuple[list[Spec], list[str]]] = [
    ([], ["WhitespaceSplit", "always"]),  # T5 and XLM-R.
    ([_ONE_SPACE], ["WhitespaceSplit", "always"]),
    ([_ONE_SPACE], ["always"]),  # These are what later releases of transformers write.
    ([{"type": "Strip", "strip_left": False, "strip_right": True}, replace_step("Regex", " {2,}", "▁")], ["always"]),
    # This is what we make of a .model file.
    ([_ONE_SPACE, replace_step("Regex", r"\A | \z", ""), PREPEND_SPACE, replace_step("String", " ", "▁")], ["never"]),
]
_UNKNOWN = "<unk>"
_DOUBT = "\U0010fffe\U0010ffff"  # These are noncharacters, so no other piece holds them.


def splintr_recipe(spec: Spec, facts: Facts) -> Recipe | None:
    """Return None for a tokenizer that is not on the allow-list. Special tokens' spellings stay text."""
    kind = model_type(spec)
    are_all_special = all(is_special(each, facts.separator) for each in spec["added_tokens"])
    if kind not in ("Unigram", "WordPiece") or not are_all_special:
        return None
    adapted = (_unigram if kind == "Unigram" else _word_piece)(spec, facts)
    if adapted is None:
        return None
    border = special_token(BORDER.decode(), facts.vocab_size)
    adapted |= {"added_tokens": [border], "post_processor": None, "model": adapted["model"] | {"type": kind}}
    code_points = disputed.LOWERCASE if kind == "Unigram" else f"{disputed.BERT} {disputed.LOWERCASE} {disputed.NFC}"
    return Recipe(exact_json(adapted), code_points)


def _word_piece(spec: Spec, facts: Facts) -> Spec | None:
    model = spec["model"]
    kinds = [step["type"] for key in ("normalizer", "pre_tokenizer") for step in steps_of(spec.get(key))]
    if kinds != ["BertNormalizer", "BertPreTokenizer"] or model["continuing_subword_prefix"] != "##":
        return None
    if facts.unknown < 0 or sorted(model["vocab"].values()) != [*range(len(model["vocab"]))]:
        return None
    steps = {key: steps_of(spec[key])[0] for key in ("normalizer", "pre_tokenizer")}
    return unforgeable(spec, facts.separator) | steps


def _unigram(spec: Spec, facts: Facts) -> Spec | None:
    normalizers, model = steps_of(spec.get("normalizer")), spec["model"]
    first, *others = normalizers[normalizers[:1] == [{"type": "Lowercase"}] :] or [{"type": None}]
    steps = [_name_of(step) for step in steps_of(spec.get("pre_tokenizer"))]
    if first["type"] != "Precompiled" or (others, steps) not in UNIGRAM_FAMILIES or model.get("byte_fallback"):
        return None
    names = [name for name, _ in model["vocab"]]
    if facts.unknown < 0 or names[facts.unknown] != _UNKNOWN or len(set(names)) < len(names):
        return None
    # splintr finds the unknown token by its name, so that cannot be hidden. Text that spells it is put in doubt.
    pieces = list(unforgeable(spec, facts.separator)["model"]["vocab"])
    pieces[facts.unknown] = model["vocab"][facts.unknown]
    pieces += [[f"{BORDER.decode()}{number}", 0.0] for number in range(len(pieces), facts.vocab_size + 1)]
    normalizer = {"type": "Sequence", "normalizers": [*normalizers, replace_step("String", _UNKNOWN, _DOUBT)]}
    return spec | {"normalizer": normalizer, "model": model | {"vocab": [*pieces, [_DOUBT, 0.0]]}}


def _name_of(step: Spec) -> str | None:
    if step["type"] != "Metaspace":
        return step["type"]
    scheme = step.get("prepend_scheme", "always")
    is_plain = step["replacement"] == "▁" and step.get("split", True)
    return scheme if is_plain and step.get("add_prefix_space", scheme == "always") == (scheme == "always") else None


class SplintrLane(Lane):
    def __init__(self, recipe: Recipe, facts: Facts) -> None:
        import splintr

        super().__init__(recipe, facts)
        self._engine = splintr.from_json_bytes(recipe.json)
        self._is_shared = facts.needs_threads
        # splintr may give a lone prefix space to a text that is all spaces, where the reference gives nothing.
        self._blank = np.frombuffer(self._engine.encode_flat(" "), "<u4")
        return_freed_memory()

    def _encode(self, data: bytes, ends: Int64s) -> Ids:
        # Only the batch call lets other threads run. It also starts a thread for each core, which workers do without.
        text = data.decode()
        ids = self._engine.encode_batch_flat([text])[0] if self._is_shared else self._engine.encode_flat(text)
        tokens = np.frombuffer(ids, "<u4").astype(self._dtype)
        if len(self._blank):
            borders = np.flatnonzero(tokens == self._border_id)
            lone = borders[np.diff(borders, append=len(tokens)) == 2] + 1
            tokens[lone[tokens[lone] == self._blank[0]]] = self._doubt_id
        return tokens
