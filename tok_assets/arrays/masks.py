"""One pass over the mask of a file of conversations, for its check and its figures."""

from typing import NamedTuple

import numpy as np

from tok_assets.arrays.parts import parts_of
from tok_assets.hdf5.file import ArrayFile

COMMON_LENGTHS = (1024, 2048, 4096, 8192, 32768)


class MaskSurvey(NamedTuple):
    learned_share: float  # The share of the ids that is learned. Separators are not counted.
    n_longer: dict[int, int]  # For each of `COMMON_LENGTHS`, how many conversations exceed it.
    fault: str | None


def survey_mask(tokens: ArrayFile) -> MaskSurvey:
    n_learned, n_longer, fault = 0, dict.fromkeys(COMMON_LENGTHS, 0), None
    for part in parts_of(tokens):
        mask, docs = tokens.read("mask", *part.bounds("mask")), tokens.read("docs", *part.bounds("docs"))
        docs = (docs - part.first_token).clip(0, len(mask) - 1)
        highest, lengths = np.maximum.reduceat(mask, docs), np.diff(docs, append=len(mask)) - 1
        faults = {
            "has nothing to learn": highest == 0,
            "has a mask with other values than 0 and 1": highest > 1,
            "would learn its separator": mask[docs] != 0,
        }
        for words, is_faulty in faults.items():
            if is_faulty.any():
                fault = fault or f"conversation {part.first_doc + is_faulty.argmax()} {words}"
        n_learned += int(np.count_nonzero(mask))
        n_longer = {length: count + int((lengths > length).sum()) for length, count in n_longer.items()}
    return MaskSurvey(n_learned / max(tokens.places["mask"].length - tokens.places["docs"].length, 1), n_longer, fault)
