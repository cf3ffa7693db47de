"""`tok-assets show`"""

import itertools
from argparse import Namespace

from tok_assets.arrays.options import TokensOptions
from tok_assets.arrays.tokens import tokens_fingerprint
from tok_assets.cli.common import open_run
from tok_assets.cli.conversation import LEGEND, marked
from tok_assets.cli.terminal import counted, has_colour, say
from tok_assets.errors import UserError, printable, suggestion
from tok_assets.graph.stages.curated import DOCUMENTS
from tok_assets.tokenizer.chat.options import chat_options
from tok_assets.tokenizer.model import Tokenizer
from tok_assets.training.reader import TokenFile

MAX_BYTES = 4000
MAX_TOKENS = 1000
_COLOURS = (153, 222, 157, 218, 189)  # Pale backgrounds from the 256-colour palette.


def run(arguments: Namespace) -> None:
    name, number = arguments.corpus, arguments.number
    with open_run(arguments.config, arguments.source) as run:
        if name not in run.store.names():
            raise UserError(f"No corpus `{name}` is built. {suggestion(name, run.store.names())}")
        curated, fit, stored = run.stored("curated", name), run.stored("tokenizer"), run.stored("tokens", name)
        corpus = curated.corpus if curated else run.stored("corpus", name)  # The first release made no selection.
    either = [TokensOptions("text"), TokensOptions("parse")]
    if corpus and fit and stored and corpus.holds_conversations:
        train_on = stored.attributes.get("train_on", "")
        either = [TokensOptions(chat=chat_options(fit.tokenizer, run.settings.tokenizer, run.settings.root, train_on))]
    versions = [tokens_fingerprint(corpus, fit.tokenizer, options) for options in either] if corpus and fit else []
    if not (corpus and fit and stored and stored.fingerprint in versions):
        raise UserError(f"The tokens of `{name}` are missing or out of date. Run `tok-assets refresh`.")
    if not 0 <= number < corpus.n_docs:
        raise UserError(f"`{name}` has {counted(corpus.n_docs, 'document')}, numbered from 0. There is no {number}.")
    text, file, line = corpus.document(number, None if arguments.all else MAX_BYTES)
    ids = TokenFile(stored.path)[number]
    shown = ids[: None if arguments.all else MAX_TOKENS].tolist()
    learned = TokenFile(stored.path).learned(number) if corpus.holds_conversations else None
    more = "" if learned is None else f", {learned.sum():,} {LEGEND}"
    say(f"{name}, document {number}: {file}:{line}, {counted(len(ids), 'token')}{more}")
    if curated and DOCUMENTS.format(name) in curated.record.lists:
        for field, value in list(TokenFile(stored.path).origin(number).items())[2:]:
            say(f"{field}: {value}")
    if learned is not None:
        _show_conversation(fit.tokenizer, shown, learned.tolist())
        if len(shown) < len(ids):
            say("\nThis is the conversation's start; --all shows the rest.")
        return
    say(f"\n{text}\n")
    print(_coloured([*_pieces(fit.tokenizer, shown).values()]))
    say(f"\n{' '.join(map(str, shown))}")
    if not arguments.all and (len(shown) < len(ids) or len(text.encode()) > MAX_BYTES - 4):
        say("\nThis is the document's start; --all shows the rest.")


def _show_conversation(tokenizer: Tokenizer, ids: list[int], learned: list[bool]) -> None:
    print("\n" + marked((piece, learned[at]) for at, piece in _pieces(tokenizer, ids).items()))
    runs = itertools.groupby(range(len(ids)), learned.__getitem__)
    print("\n" + " ".join(marked([(" ".join(str(ids[at]) for at in run), flag)]) for flag, run in runs))


def _pieces(tokenizer: Tokenizer, ids: list[int]) -> dict[int, str]:
    """The text that each token adds, by its place. The tokens of one character share the last one's piece."""
    pieces, start = {}, 0
    for stop in range(1, len(ids) + 1):
        context = ids[max(start - 1, 0) : start]  # Decoders drop the space before a text's first word.
        if start and tokenizer.decode(context).endswith("\ufffd"):
            context = []
        piece = tokenizer.decode(context + ids[start:stop]).removeprefix(tokenizer.decode(context))
        if not piece.endswith("\ufffd") or stop - start >= 8 or stop == len(ids):
            pieces[stop - 1] = printable(piece)
            start = stop
    return pieces


def _coloured(pieces: list[str]) -> str:
    if not has_colour():
        return "|".join(pieces)
    painted = (
        f"\x1b[30;48;5;{colour}m{piece}\x1b[0m".replace("\n", f"↵\x1b[0m\n\x1b[30;48;5;{colour}m")
        for piece, colour in zip(pieces, itertools.cycle(_COLOURS))
    )
    return "".join(painted)
