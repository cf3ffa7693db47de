"""The rule `sample`. It goes by each document's hash, so an edit elsewhere does not change the sample."""

import numpy as np

from tok_assets.corpus.model import Corpus
from tok_assets.curate.rule import Context, Drops


def not_drawn(corpus: Corpus, context: Context) -> Drops:
    """The document with the lowest hash is always drawn, so that a small corpus does not stop a trial."""
    limit = int(context.sources[corpus.name].settings.sample * (1 << 64))
    hashes = np.concatenate([index["hash"].copy() for index in corpus.indexes()])
    return Drops(np.flatnonzero(hashes > max(np.uint64(limit), hashes.min())))
