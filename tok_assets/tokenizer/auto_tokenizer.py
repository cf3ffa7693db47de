"""The two files with which `transformers.AutoTokenizer` opens a folder."""

from collections.abc import Sequence
from typing import Any

import msgspec

from tok_assets.errors import UserError
from tok_assets.hdf5.layout import Ids
from tok_assets.tokenizer.declared import ROLES, Declared
from tok_assets.tokenizer.files import CONFIG
from tok_assets.tokenizer.framing import Frame, with_note
from tok_assets.tokenizer.spec import Spec, parse_outline
from tok_assets.tokenizer.vocabulary import vocabulary_of

# The tokens that have these roles where no config names one.
_USUAL = {
    "pad_token": ("[PAD]", "<pad>", "<|pad|>", "<|padding|>"),
    "unk_token": ("[UNK]", "<unk>"),
    "sep_token": ("[SEP]",),
    "cls_token": ("[CLS]",),
    "mask_token": ("[MASK]", "<mask>"),
}


def tokenizer_files(
    json: bytes, separator: int, bos: int, *, rank_of_id: Ids | None = None, config: str = ""
) -> dict[str, bytes]:
    """Return the content of tokenizer.json and tokenizer_config.json for an array of ids.

    `separator` and `bos` are as they stand in that array. For adaptive ids, pass `rank_of_id`: the tokenizer is then
    renumbered to encode into ranks. `config` is `Facts.config`; without it there is no chat template.
    """
    spec = parse_outline(json)
    if rank_of_id is not None:
        try:
            spec = _renumbered(spec, rank_of_id.tolist())
        except (LookupError, TypeError, ValueError, AttributeError) as error:  # No build has needed these ids.
            raise UserError(
                f"The tokenizer cannot be renumbered for adaptive ids ({error!r:.200}). Correct the ids in its "
                "vocabulary, padding and post-processor, or export plain ids."
            ) from None
    vocab, frame = vocabulary_of(spec), Frame(separator, bos)
    return {
        "tokenizer.json": msgspec.json.encode(with_note(spec, vocab, frame)),
        CONFIG: (config or config_text(spec, vocab, frame, Declared())).encode(),
    }


def config_text(spec: Spec, vocab: dict[str, int], frame: Frame, declared: Declared) -> str:
    """Write a tokenizer_config.json. It names tokens and not ids, so it serves adaptive ids too.

    Its end token is always the separator, because Megatron and Nanotron find the documents' borders by that.
    """
    listed = {token["content"] for token in spec.get("added_tokens") or []}
    usual = _USUAL | {"pad_token": ((spec.get("padding") or {}).get("pad_token"), *_USUAL["pad_token"])}
    # transformers would add a token that is not listed, and the ids would then differ from ours.
    roles = {role: next((t for t in (declared.token(role), *usual[role]) if t in listed), None) for role in usual}
    framing = {token_id: token for token, token_id in vocab.items() if token_id in frame}
    roles |= {"eos_token": framing[frame.separator], "bos_token": framing.get(frame.bos)}
    config: dict[str, Any] = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        **{role: roles[role] for role in ROLES if roles[role]},
        "model_input_names": ["input_ids", "attention_mask"],
        "clean_up_tokenization_spaces": False,
    }
    if (spec.get("pre_tokenizer") or {}).get("add_prefix_space"):  # transformers 4 would otherwise turn it off.
        config["add_prefix_space"] = True
    if chat := declared.config.get("chat_template"):
        named = dict.fromkeys(ROLES, "") | declared.named_tokens()
        moved = {role: token for role, token in named.items() if token and token != roles.get(role)}
        config["chat_template"] = with_own_tokens(chat, moved)
    return msgspec.json.format(msgspec.json.encode(config)).decode() + "\n"


def with_own_tokens(chat: Any, moved: dict[str, str]) -> Any:
    """Keep a chat template writing the tokens that it was made for, though our config names others or none."""
    if isinstance(chat, dict):
        chat = [{"name": name, "template": text} for name, text in chat.items()]
    if isinstance(chat, list):  # Several templates, each with a name.
        return [named | {"template": with_own_tokens(named["template"], moved)} for named in chat]
    used = [f"{{%- set {role} = {msgspec.json.encode(moved[role]).decode()} %}}\n" for role in moved if role in chat]
    return "".join(used) + chat


def _renumbered(spec: Spec, new_id: Sequence[int]) -> Spec:
    """The added tokens join the model's vocabulary, because the library gives no other token an id of our choice."""
    vocab, model = vocabulary_of(spec), dict(spec["model"])
    if isinstance(pieces := model["vocab"], list):
        lowest = min(score for _, score in pieces)
        pieces = [*pieces, *([token, lowest] for token in sorted(vocab, key=vocab.__getitem__)[len(pieces) :])]
        model["vocab"] = [piece for _, piece in sorted(zip(new_id, pieces, strict=True))]
        if model.get("unk_id") is not None:
            model["unk_id"] = new_id[model["unk_id"]]
    else:
        model["vocab"] = {token: new_id[token_id] for token, token_id in vocab.items()}
    added = [token | {"id": new_id[vocab[token["content"]]]} for token in spec.get("added_tokens") or []]
    padding = spec.get("padding") and spec["padding"] | {"pad_id": new_id[spec["padding"]["pad_id"]]}
    processor = spec.get("post_processor") and _renumbered_template(spec["post_processor"], new_id)
    return spec | {"model": model, "added_tokens": added, "padding": padding, "post_processor": processor}


def _renumbered_template(processor: Spec, new_id: Sequence[int]) -> Spec:
    changed: Spec = {key: [processor[key][0], new_id[processor[key][1]]] for key in ("cls", "sep") if key in processor}
    if "processors" in processor:
        changed["processors"] = [_renumbered_template(inner, new_id) for inner in processor["processors"]]
    if "special_tokens" in processor:
        changed["special_tokens"] = {
            name: token | {"ids": [new_id[token_id] for token_id in token["ids"]]}
            for name, token in processor["special_tokens"].items()
        }
    return processor | changed
