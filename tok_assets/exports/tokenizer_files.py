"""The tokenizer in an export's folder, and what to tell the user about it."""

from collections.abc import Iterator, Sequence

import msgspec

from tok_assets.exports.folder import NewExport, StoredExport
from tok_assets.exports.formats import Format
from tok_assets.tokenizer.auto_tokenizer import tokenizer_files
from tok_assets.tokenizer.model import Tokenizer
from tok_assets.training.reader import TokenFile


def add_tokenizer(
    folder: NewExport | StoredExport, files: Sequence[TokenFile], tokenizer: Tokenizer | None, target: Format
) -> Iterator[str]:
    """Write the tokenizer that `files` carry, and yield notices. The build's `tokenizer` adds what its config said."""
    file = files[0]
    json = file.mapped["tokenizer"].tobytes()
    facts = tokenizer.facts if tokenizer and _made(tokenizer, file, json) else None
    ranks, config = file.map if file.is_adaptive else None, facts.config if facts else ""
    other_end = facts.declared_end if facts and facts.declared_end != facts.separator_token else None
    if other_end and target.holds_mask and any(each.train_on for each in files):
        # These conversations have no separator. A model that is saved with it as its end token would never stop.
        content = msgspec.json.encode(msgspec.json.decode(config) | {"eos_token": other_end})
        config, other_end = msgspec.json.format(content).decode() + "\n", None
    bos = file.bos
    if facts and facts.bos >= 0:  # A chat template may write no start token, though the tokenizer has one.
        bos = facts.bos if ranks is None else int(ranks[facts.bos])
    for name, content in tokenizer_files(json, file.separator, bos, rank_of_id=ranks, config=config).items():
        if not folder.offer(name, content):
            yield f"The folder's {name} is yours, and differs from that of these ids. Move it away to get theirs."
    if file.is_adaptive:
        yield "The ids are ranks. Only the tokenizer in this folder encodes and decodes them."
    elif target.finds_eos_token and facts and other_end:
        yield (
            f"Documents end with {facts.separator_token}, but with the original tokenizer the trainer will look for "
            f"{other_end}. Give it this folder as its tokenizer, whose `eos_token` is the separator."
        )


def _made(tokenizer: Tokenizer, file: TokenFile, json: bytes) -> bool:
    """Whether `file` is from this tokenizer. After a build that failed, it may be from the one before."""
    opening = [file.separator, file.bos][: file.n_leading]
    plain = file.inverse[opening].tolist() if file.is_adaptive else opening
    return plain == tokenizer.facts.opening[: len(plain) if file.train_on else None] and tokenizer.matches(json)
