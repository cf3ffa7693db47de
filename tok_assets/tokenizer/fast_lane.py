"""gigatoken, for the tokenizers and the text on which it gives the reference's ids.

It silently ignores what it does not know, so tokenizers get in by an allow-list.
"""

import itertools
from collections import defaultdict

import msgspec
import numpy as np
import psutil

from tok_assets.hdf5.layout import Ids, id_dtype
from tok_assets.runtime.memory import return_freed_memory
from tok_assets.sources.documents import BORDER, Texts
from tok_assets.tokenizer.model import Encoded, Facts
from tok_assets.tokenizer.spec import BYTE_LETTERS, BYTE_LEVEL, Spec, merge_results, model_type, special_token, steps_of

# Its cache of words never shrinks (100 MB of unique words take 1 GB), so it is dropped
# when the process has grown by this much.
MAX_CACHE_BYTES = 96 << 20
CALL_BYTES = 1 << 18  # The engine's four-byte ids for this much text stay in the cache until they are narrowed.

# Letters and digits new in Unicode 17, which only one of the two libraries knows. A test sweeps every code point.
DISPUTED = (
    "88F C5C CDC A7CE-A7CF A7D2 A7D4 A7F1 10940-10959 10EC5-10EC7 11DB0-11DDB 11DE0-11DE9 16EA0-16EB8 16EBB-16ED3 "
    "16FF2-16FF6 187F8-187FF 18D09-18D1E 18D80-18DF2 1E6C0-1E6DE 1E6E0-1E6E2 1E6E4-1E6E5 1E6E7-1E6ED 1E6F0-1E6F4 "
    "1E6FE-1E6FF 2B73A-2B73F 2CEA2-2CEAD 323B0-33479"
)
_LETTERS = frozenset(BYTE_LETTERS.values())


def is_allowed(spec: Spec) -> bool:
    """Whether this is a plain GPT-2-style BPE: GPT-2, RoBERTa, and what this project trains by default."""
    model, steps = spec["model"], steps_of(spec.get("pre_tokenizer"))
    extras = ("byte_fallback", "ignore_merges", "continuing_subword_prefix", "end_of_word_suffix")
    return (
        model_type(spec) == "BPE"
        and not any(model.get(extra) for extra in extras)
        and not steps_of(spec.get("normalizer"))
        and [(step["type"], step.get("use_regex", True), step.get("add_prefix_space")) for step in steps]
        == [("ByteLevel", True, False)]
        and all(token.get("special") for token in spec["added_tokens"])
        and model["vocab"].keys() >= _LETTERS
        and _LETTERS.issuperset("".join(_ordinary_tokens(spec)))
        # It ranks merges by their result, so two merges must not share one. Nor may one make a special token.
        and len(merge_results(spec) - {token["content"] for token in spec["added_tokens"]}) == len(model["merges"])
    )


def _ordinary_tokens(spec: Spec) -> dict[str, int]:
    vocab = dict(spec["model"]["vocab"])
    for token in spec["added_tokens"]:
        if token["content"] not in _LETTERS:
            vocab.pop(token["content"], None)
    return vocab


class FastLane:
    def __init__(self, spec: Spec, facts: Facts) -> None:
        # With the border as its only added token, one call packs a whole part and nothing else is special.
        self._facts = facts  # From its `vocab_size` on, an id is a border's.
        border = facts.vocab_size
        self._dtype = id_dtype(border + 1)
        model = spec["model"] | {"type": "BPE", "vocab": _ordinary_tokens(spec), "dropout": None}
        added = [special_token(BORDER.decode(), border)]
        self._json = msgspec.json.encode(spec | {"model": model, "added_tokens": added, "pre_tokenizer": BYTE_LEVEL})
        self._disputed = _disputed_prefixes()
        self._process = psutil.Process()
        self._start()

    def encode_batch(self, texts: Texts) -> Encoded | None:
        """None if these texts need the reference."""
        data, ends = texts.data, np.cumsum(texts.sizes + len(BORDER))
        if self._is_disputed(data):
            return None
        cuts = ends[np.searchsorted(ends, np.arange(CALL_BYTES, len(data), CALL_BYTES))]
        tokens = self._encode(data, sorted({*cuts.tolist()}))
        docs = np.flatnonzero(tokens >= self._facts.vocab_size)
        if len(docs) != len(texts.sizes):  # A text holds the border itself.
            return None
        tokens[docs] = self._facts.separator
        if self._facts.bos < 0:
            return Encoded(tokens, docs)
        return Encoded(np.insert(tokens, docs + 1, self._facts.bos), docs + np.arange(len(docs)))

    def encode(self, text: bytes) -> Ids | None:
        return None if (BORDER[0] in text and BORDER in text) or self._is_disputed(text) else self._encode(text, [])

    def _start(self) -> None:
        import gigatoken

        self._engine = gigatoken.Tokenizer.from_json(self._json)
        self._memory_limit = self._process.memory_info().rss + MAX_CACHE_BYTES
        self._unmeasured_bytes = 0

    def _encode(self, data: bytes, cuts: list[int]) -> Ids:
        self._unmeasured_bytes += len(data)
        if self._unmeasured_bytes > 1 << 20:
            self._unmeasured_bytes = 0
            if self._process.memory_info().rss > self._memory_limit:
                del self._engine
                return_freed_memory()  # Or each new limit would count from the last one's leavings.
                self._start()
        tokens, n_tokens = np.empty(len(data), self._dtype), 0  # A token is at least a byte.
        for start, stop in itertools.pairwise([0, *cuts, len(data)]):
            ids = self._engine.encode(data[start:stop])
            tokens[n_tokens : n_tokens + len(ids)] = ids
            n_tokens += len(ids)
        tokens.resize(n_tokens, refcheck=False)
        return tokens

    def _is_disputed(self, data: bytes) -> bool:
        view = np.frombuffer(data, np.uint8)
        for lead, table in self._disputed.items():
            if lead in data:  # Most text has none of these bytes, and this search is ten times as fast as the next.
                at = np.flatnonzero(view == lead)
                if table[view[at + 1], view[at + 2]].any():
                    return True
        return False


def _disputed_prefixes() -> dict[int, np.ndarray]:
    """For each first UTF-8 byte, a table by the next two. A four-byte code point takes 63 neighbours along."""
    tables: dict[int, np.ndarray] = defaultdict(lambda: np.zeros((256, 256), np.bool_))
    for span in DISPUTED.split():
        ends = [int(end, 16) for end in span.split("-")]
        for code_point in range(ends[0], ends[-1] + 1):
            lead, second, third = chr(code_point).encode()[:3]
            tables[lead][second, third] = True
    return tables
