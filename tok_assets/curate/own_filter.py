"""The rule `filter`: the user's own function, from a list of texts to a boolean for each."""

import functools
import os
import sys
import threading
import traceback
import types
from pathlib import Path

import numpy as np

from tok_assets.corpus.model import Corpus, Part
from tok_assets.curate.cache import drops_by_part
from tok_assets.curate.rule import Context, Drops
from tok_assets.curate.words import readable
from tok_assets.errors import UserError
from tok_assets.runtime.fingerprints import fingerprint

_one_at_a_time = threading.Lock()  # The function need not be safe for threads.


def rejected(corpus: Corpus, context: Context) -> Drops:
    source = context.sources[corpus.name]
    path, _, function = (source.settings.filter or "").rpartition(":")
    if source.filter_code is None:
        raise UserError(f"filter: {path} cannot be read. Its path starts from the settings file's folder.")
    judge = functools.partial(_judge_part, path, function, source.filter_code)  # A cluster's workers may lack the file.
    return drops_by_part(corpus, context, "Filtering", fingerprint(source.filter_code, function), judge)


@functools.lru_cache(8)
def _module(path: str, code: bytes) -> types.ModuleType:
    """Each process runs the file once, so a model that it loads at its top stays loaded."""
    module = types.ModuleType(f"tok_assets_filter_{fingerprint(path, code)}")
    module.__file__, sys.modules[module.__name__] = path, module
    if os.path.dirname(path) not in sys.path:
        sys.path.append(os.path.dirname(path))
    exec(compile(code, path, "exec"), vars(module))
    return module


def _judge_part(path: str, function: str, code: bytes, folder: Path, part: Part) -> bytes:
    texts = [text.decode() for text in readable(part.read(folder)[0]).each()]
    try:
        with _one_at_a_time:
            result = getattr(_module(path, code), function)(texts)
            kept = np.asarray(list(result) if isinstance(result, types.GeneratorType | map) else result)
    except (Exception, SystemExit) as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == path]
        place = f"{path}:{lines[-1]}" if lines else path
        cause = f"has no function `{function}`" if type(error) is AttributeError and not lines else f"raised {error!r}"
        raise UserError(f"filter: {place} {cause}. Correct it and run again; finished parts are kept.") from None
    if kept.shape != (len(texts),) or kept.dtype != np.bool_:
        raise UserError(
            f"filter: `{function}` in {path} must return a boolean for each of its texts. "
            f"For {len(texts):,} texts it gave {kept.size:,} of the type {kept.dtype}."
        )
    return np.flatnonzero(~kept).tobytes()
