"""The tokenizer that a file carries, in that file's ids. Only decoding needs a tokenizer library."""

import json
from functools import cached_property
from typing import Any

from tok_assets.errors import UserError
from tok_assets.hdf5.layout import Ids
from tok_assets.tokenizer.post_processor import template_ids


class EmbeddedTokenizer:
    def __init__(self, json_bytes: bytes, rank_of_id: Ids | None, id_of_rank: Ids | None) -> None:
        self._description: dict[str, Any] = json.loads(json_bytes)
        self._rank_of_id, self._id_of_rank = rank_of_id, id_of_rank

    def decode(self, ids: Ids) -> str:
        if self._id_of_rank is not None:
            ids = self._id_of_rank[ids]
        return self._decoder.decode(ids.tolist())

    def special_id(self, *spellings: str) -> int | None:
        """The id of the first of these added tokens that the tokenizer has."""
        added = {token["content"]: token["id"] for token in self._description.get("added_tokens") or ()}
        return next((self._in_file(added[spelling]) for spelling in spellings if spelling in added), None)

    @property
    def pad(self) -> int | None:
        if padding := self._description.get("padding"):
            return self._in_file(padding["pad_id"])
        return self.special_id("[PAD]", "<pad>", "<|pad|>", "<|padding|>")

    @cached_property
    def frame(self) -> tuple[int | None, int | None]:
        """The ids that open and close a text: [CLS] and [SEP], or else those of the tokenizer's template."""
        start, end = self.special_id("[CLS]"), self.special_id("[SEP]")
        if start is None or end is None:
            before, after, _ = template_ids(self._description)
            start = self._in_file(before[0]) if before else None
            end = self._in_file(after[-1]) if after else None
        return start, end

    def _in_file(self, token_id: int) -> int:
        return token_id if self._rank_of_id is None else int(self._rank_of_id[token_id])

    @cached_property
    def _decoder(self) -> Any:
        try:
            from tok_assets.runtime.tokenizers_library import Compiled
        except ImportError:
            raise UserError("Decoding needs the tokenizers package. Run `pip install tokenizers`.") from None
        model = self._description["model"]
        if model.get("dropout"):  # It plays no part in decoding, and 1.x cannot compile it.
            model["dropout"] = None
        # With a normalizer, the library would spell added tokens as that leaves them.
        return Compiled(json.dumps(self._description | {"normalizer": None}).encode())
