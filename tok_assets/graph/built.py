"""A corpus's stored outputs, for whatever only looks at them: `show`, `search`, `report` and the totals."""

from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from tok_assets.arrays.options import TokensOptions
from tok_assets.arrays.tokens import tokens_fingerprint
from tok_assets.corpus.model import Corpus
from tok_assets.errors import UserError, suggestion
from tok_assets.graph.run import Run
from tok_assets.graph.stages.curated import Record
from tok_assets.hdf5.file import ArrayFile
from tok_assets.tokenizer.chat.options import chat_options


class Built(NamedTuple):
    """A corpus's outputs. Document i of `corpus` is document i of `tokens`, though the source may have changed."""

    corpus: Corpus  # The documents that are kept.
    selection: Record | None  # Release 0.1.0 made none.
    tokens: ArrayFile

    @property
    def n_tokens(self) -> int:
        return self.tokens.places["tokens"].length


def built(run: Run, name: str) -> Built:
    if not (whole := run.stored("corpus", name) if name in run.once("stored names", run.store.names) else None):
        raise UserError(f"No corpus `{name}` is built. {suggestion(name, set(run.store.names()) - {name})}")
    curated, fit, tokens = run.stored("curated", name), run.stored("tokenizer"), run.stored("tokens", name)
    corpus = curated.corpus if curated else whole
    if fit and tokens:
        either = [TokensOptions("text"), TokensOptions("parse")]
        if corpus.holds_conversations:
            table, train_on = run.settings.tokenizer, tokens.attributes.get("train_on", "")
            either = [TokensOptions(chat=chat_options(fit.tokenizer, table, run.settings.root, train_on))]
        if any(tokens.fingerprint == tokens_fingerprint(corpus, fit.tokenizer, options) for options in either):
            return Built(corpus, curated and curated.record, tokens)
    raise UserError(f"The tokens of `{name}` are missing or out of date. Run `tok-assets refresh`.")


def all_built(run: Run, names: Iterable[str]) -> dict[str, Built]:
    """The outputs of these corpora. One that is not built, or whose tokens are out of date, is left out."""
    found = {}
    for name in names:
        with suppress(UserError):
            found[name] = built(run, name)
    return found
