"""The two questions that the `tokens` stage asks instead of guessing: about dropped text, and about special tokens."""

import functools
import random
import re
from typing import Literal, NamedTuple

import msgspec

from tok_assets.corpus.model import Corpus
from tok_assets.errors import UserError
from tok_assets.hdf5.file import ArrayFile
from tok_assets.tokenizer.chat.options import CHAT_VERSION, ChatOptions
from tok_assets.tokenizer.model import Facts
from tok_assets.tokenizer.reference import is_special

MAX_LOST_SHARE = 0.01
MIN_DOCS_TO_ASK = 20
# The search for special tokens reads the start of each document in a sample, and ends early if the first spell none.
SAMPLE_DOCS = 1000
FIRST_DOCS = 16
SAMPLE_DOC_BYTES = 1 << 20


class TokensOptions(NamedTuple):
    """The settings of the `tokens` stage for one corpus: `special_tokens` of its table, and `[tokenizer] lossy`."""

    special_tokens: Literal["parse", "text"] | None = None
    lossy: bool = False
    chat: ChatOptions | None = None  # This is set if the corpus holds conversations.

    @property
    def parses_special(self) -> bool:
        return self.special_tokens == "parse" or self.chat is not None

    @property
    def fingerprinted(self) -> tuple[object, ...]:
        """What a fingerprint must cover. `lossy` and "text" only silence an error and change no id, so they are out."""
        if self.chat:
            return ("chat", CHAT_VERSION, self.chat)
        return ("parse",) if self.parses_special else ()


def lost_bytes(tokens: ArrayFile) -> int:
    """How many bytes of text the tokenizer dropped. Files of release 0.1.0 have no count, and give 0."""
    return tokens.attributes.get("lost_bytes", 0)


def require_little_loss(n_lost: int, corpus: Corpus, facts: Facts, options: TokensOptions) -> None:
    if n_lost > MAX_LOST_SHARE * corpus.n_bytes and not options.lossy:
        raise UserError(
            f"The tokenizer {facts.name} drops at least {min(n_lost / corpus.n_bytes, 1):.1%} of the text of "
            f"`{corpus.name}` ({n_lost:,} bytes): its vocabulary lacks those characters, and it has no unknown token. "
            "Use another tokenizer, or set [tokenizer] lossy = true to accept the loss."
        )


def mostly_spelled(corpus: Corpus, json: bytes, separator: int) -> str:
    """If over half of the documents spell a special token, return the first such spelling. Otherwise return ""."""
    if corpus.n_docs < MIN_DOCS_TO_ASK:
        return ""
    numbers = random.Random(0).sample(range(corpus.n_docs), min(corpus.n_docs, SAMPLE_DOCS))
    found: list[str] = []
    for n_read, number in enumerate(numbers, 1):
        if match := _special_spellings(json, separator).search(corpus.document(number, SAMPLE_DOC_BYTES).text):
            found.append(match[0])
        if 2 * len(found) > len(numbers):
            return found[0]
        if n_read == FIRST_DOCS and not found:
            break
    return ""


def require_answer(spelled: str, corpus: Corpus, options: TokensOptions) -> None:
    """`spelled` is the result of `mostly_spelled`."""
    if spelled and options.special_tokens is None:
        raise UserError(
            f"Most documents of `{corpus.name}` spell a special token, such as {spelled}. Set special_tokens = "
            '"parse" to give such spellings their ids, as a rendered chat needs, or special_tokens = "text" to encode '
            "them as ordinary text. The key belongs under [read] or [corpus.NAME]."
        )


@functools.lru_cache(maxsize=1)
def _special_spellings(json: bytes, separator: int) -> re.Pattern[str]:
    """A pattern that finds the special tokens of a tokenizer's JSON."""
    added = msgspec.json.decode(json, type=dict[str, msgspec.Raw])["added_tokens"]  # The model stays unparsed.
    spellings = [re.escape(token["content"]) for token in msgspec.json.decode(added) if is_special(token, separator)]
    return re.compile("|".join(spellings) or "(?!)")
