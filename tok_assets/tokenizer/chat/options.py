"""All that decides a conversation's ids and mask, besides the tokenizer."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import msgspec

from tok_assets.errors import UserError
from tok_assets.tokenizer.auto_tokenizer import with_own_tokens
from tok_assets.tokenizer.declared import ROLES
from tok_assets.tokenizer.model import Tokenizer
from tok_assets.tokenizer.settings import TokenizerSettings

CHAT_VERSION = 1  # Raise it when the same conversation and template would give other ids or another mask.


class ChatOptions(NamedTuple):
    """These travel with every task and are the key of a worker's renderer, so they are small and hashable."""

    template: str
    tool_template: str  # For conversations with `tools`. Some tokenizers have a second template for those.
    variables: bytes  # JSON: the special tokens by role, and `chat_variables`.
    date: str
    train_on: str
    start_token: str  # The spelling of the tokenizer's start token, or "".


def chat_options(tokenizer: Tokenizer, settings: TokenizerSettings, root: Path, train_on: str) -> ChatOptions:
    config, facts = msgspec.json.decode(tokenizer.config), tokenizer.facts
    templates = given_template(settings, root) or config.get("chat_template") or []
    listed = [{"name": "default", "template": templates}] if isinstance(templates, str) else templates
    named = {str(each.get("name")): each["template"] for each in listed if isinstance(each["template"], str)}
    if "default" not in named:
        raise UserError(
            f"Conversations need a chat template, and the tokenizer {facts.name} has none. Load a chat model's "
            'tokenizer, or set [tokenizer] chat_template = "my-template.jinja" to a file that holds one.'
        )
    tokens = {role: config[role] for role in ROLES if role in config} | _own_tokens(tokenizer)
    variables = msgspec.json.encode(tokens | (settings.chat_variables or {}))
    template, date, start = named["default"], settings.chat_date.isoformat(), config.get("bos_token", "")
    return ChatOptions(template, named.get("tool_use", template), variables, date, train_on, start)


def with_given_template(tokenizer: Tokenizer, settings: TokenizerSettings, root: Path) -> Tokenizer:
    """The tokenizer with `chat_template` in its config, so that a model is prompted as it was trained."""
    if (template := given_template(settings, root)) is None:
        return tokenizer
    config = msgspec.json.decode(tokenizer.config)
    moved = {role: token for role, token in _own_tokens(tokenizer).items() if token != config.get(role)}
    config["chat_template"] = with_own_tokens(template, moved)
    text = msgspec.json.format(msgspec.json.encode(config)).decode() + "\n"
    return replace(tokenizer, facts=replace(tokenizer.facts, config=text))


def _own_tokens(tokenizer: Tokenizer) -> dict[str, str]:
    """Our config gives these two roles to the tokens that frame documents, but a template expects the model's own."""
    own = {"eos_token": tokenizer.facts.declared_end, "bos_token": tokenizer.facts.declared_start}
    return {role: token for role, token in own.items() if token}


def given_template(settings: TokenizerSettings, root: Path) -> str | None:
    """The setting `chat_template` is a file's path, or the template itself."""
    if (given := settings.chat_template) is None or "{{" in given or "{%" in given:
        return given
    path = root / Path(given).expanduser()
    try:
        text = path.read_text("utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        raise UserError(f"{path} cannot be read as UTF-8 text ({error}). Check [tokenizer] chat_template.") from None
    if path.suffix == ".json" or not ("{{" in text or "{%" in text):
        raise UserError(f"{path} is no Jinja file. Set [tokenizer] chat_template to a file with the template alone.")
    return text
