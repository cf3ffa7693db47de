"""`tok-assets show`"""

import itertools
from argparse import Namespace

from tok_assets.cli.common import open_run
from tok_assets.cli.conversation import LEGEND, marked
from tok_assets.cli.terminal import counted, has_colour, say
from tok_assets.errors import UserError, printable
from tok_assets.graph.built import built
from tok_assets.graph.stages.curated import DOCUMENTS
from tok_assets.tokenizer.model import Tokenizer
from tok_assets.training.reader import TokenFile

MAX_BYTES = 4000
MAX_TOKENS = 1000
_COLOURS = (153, 222, 157, 218, 189)  # Pale backgrounds from the 256-colour palette.


def run(arguments: Namespace) -> None:
    name, number = arguments.corpus, arguments.number
    with open_run(arguments.config, arguments.source) as run:
        corpus, selection, stored = built(run, name)
    tokenizer = run.stored("tokenizer").tokenizer
    if not 0 <= number < corpus.n_docs:
        raise UserError(f"`{name}` has {counted(corpus.n_docs, 'document')}, numbered from 0. There is no {number}.")
    text, file, line = corpus.document(number, None if arguments.all else MAX_BYTES)
    ids = (tokens := TokenFile(stored.path))[number]
    shown = ids[: None if arguments.all else MAX_TOKENS].tolist()
    learned = tokens.learned(number) if corpus.holds_conversations else None
    more = "" if learned is None else f", {learned.sum():,} {LEGEND}"
    say(f"{name}, document {number}: {file}:{line}, {counted(len(ids), 'token')}{more}")
    if selection and DOCUMENTS.format(name) in selection.lists:
        for field, value in list(tokens.origin(number).items())[2:]:
            say(f"{field}: {value}")
    if learned is not None:
        _show_conversation(tokenizer, shown, learned.tolist())
        if len(shown) < len(ids):
            say("\nThis is the conversation's start; --all shows the rest.")
        return
    say(f"\n{text}\n")
    print(_coloured([*_pieces(tokenizer, shown).values()]))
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
