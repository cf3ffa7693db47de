"""What the small files beside a tokenizer declare: the roles of its tokens, added tokens, and a chat template."""

import functools
import re
from dataclasses import dataclass, field
from typing import Any

import msgspec

from tok_assets.errors import UserError
from tok_assets.tokenizer.files import (
    ADDED_TOKENS,
    CHAT_TEMPLATE,
    CONFIG,
    SPECIAL_TOKENS_MAP,
    TOOL_TEMPLATE,
    Files,
    read_json,
    read_text,
)
from tok_assets.tokenizer.spec import Spec, special_token

ROLES = ("eos_token", "bos_token", "pad_token", "unk_token", "sep_token", "cls_token", "mask_token")

_USUALLY_SPECIAL = re.compile(r"<[|｜].+[|｜]>|</?(s|pad|unk|mask|[be]os)>|\[(PAD|UNK|CLS|SEP|MASK)\]|\[EOS\]")


@dataclass(frozen=True)
class Declared:
    config: dict[str, Any] = field(default_factory=dict)  # With the keys of a tokenizer_config.json.
    added_tokens: list[Spec] = field(default_factory=list)  # In the form that a tokenizer.json lists them in.

    def token(self, role: str) -> str | None:
        """Return the token that has a role such as "eos_token"."""
        return _spelling(self.config.get(role))

    def named_tokens(self) -> dict[str, str]:
        """Return the tokens that transformers gives a chat template as variables, such as a model's `eot_token`."""
        extra = self.config.get("extra_special_tokens")
        named = {key: value for key, value in self.config.items() if key.endswith("_token")}
        named |= extra if isinstance(extra, dict) else {}
        return {key: token for key, value in named.items() if key.isidentifier() and (token := _spelling(value))}

    def is_special(self, token: str) -> bool:
        """Judge a token that no file marks as special or ordinary, by its role or else by its spelling."""
        return token in self._named or bool(_USUALLY_SPECIAL.fullmatch(token))

    def with_defaults(self, **defaults: Any) -> "Declared":
        stated = {key: value for key, value in self.config.items() if value is not None}
        return Declared(defaults | stated, self.added_tokens)

    @functools.cached_property
    def _named(self) -> set[str | None]:
        values = [value for key, value in self.config.items() if key.endswith("_token")]
        for key in ("additional_special_tokens", "extra_special_tokens"):
            more = self.config.get(key) or []
            values += more.values() if isinstance(more, dict) else more
        return set(map(_spelling, values))


def read_declared(files: Files) -> Declared:
    def read(name: str) -> dict[str, Any]:
        return read_json(path) if (path := files.beside(name)) else {}

    config = read(CONFIG)
    # As in transformers, the two older files count only if the config does not list the added tokens itself.
    is_complete = "added_tokens_decoder" in config
    if not is_complete:
        config = read(SPECIAL_TOKENS_MAP) | {key: value for key, value in config.items() if value is not None}
    if path := files.beside(CHAT_TEMPLATE):
        config["chat_template"] = read_text(path)
        if path := files.beside(TOOL_TEMPLATE):
            config["chat_template"] = {"default": config["chat_template"], "tool_use": read_text(path)}
    roles = Declared(config)
    try:
        if is_complete:
            listed = msgspec.convert(config["added_tokens_decoder"] or {}, dict[int, dict[str, Any]], str_keys=True)
        else:
            ids = msgspec.convert(read(ADDED_TOKENS), dict[str, int])
            listed = {token_id: {"content": token} for token, token_id in ids.items()}
        added = [_added_token(token_id, listed[token_id], roles) for token_id in sorted(listed)]
    except (msgspec.ValidationError, KeyError, TypeError) as error:
        path = files.main.with_name(CONFIG if is_complete else ADDED_TOKENS)
        raise UserError(f"{path}: its added tokens cannot be read ({error}). Download it again.") from None
    return Declared(config, added)


def _added_token(token_id: int, entry: dict[str, Any], roles: Declared) -> Spec:
    is_special = roles.is_special(entry["content"])
    token = special_token(entry["content"], token_id) | {"special": is_special, "normalized": not is_special}
    return token | {key: entry[key] for key in token if key in entry and key != "id"}


def _spelling(value: object) -> str | None:
    """A config gives a token as a string, or as a table with flags."""
    value = value.get("content") if isinstance(value, dict) else value
    return value if isinstance(value, str) else None
