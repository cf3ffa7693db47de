"""Plain versions of the rules, and text to try them on."""

import json
import random
import unicodedata
from collections import Counter

import pyarrow.parquet as pq
from support import BYTES, SAMPLE

NOVEL = " ".join(path.read_text() for path in sorted((SAMPLE / "novel").iterdir())).split()


def curate(**keys):
    return BYTES + "[curate]\n" + "".join(f"{key} = {json.dumps(value)}\n" for key, value in keys.items())


def dropped(project, name):
    path = project.out / f"curated/{name}.dropped.parquet"
    return [tuple(row.values()) for row in pq.read_table(path).to_pylist()] if path.exists() else []


def page(seed, n_words=60):
    return " ".join(random.Random(seed).choices(NOVEL, k=n_words))


def words(text):
    spaced = []
    for character in text:
        if unicodedata.category(character)[0] not in "LMN":
            spaced.append(" ")
        elif unicodedata.name(character, "").startswith(("CJK", "HIRAGANA", "THAI")):
            spaced.append(f" {character} ")
        else:
            spaced.append(character.upper().lower())
    return "".join(spaced).split()


def ngrams(text, n):
    each = words(text)
    return {tuple(each[at : at + n]) for at in range(len(each) - n + 1)}


def similarity(first, second):
    first, second = ngrams(first, 5), ngrams(second, 5)
    return len(first & second) / len(first | second)


def is_contaminated(text, held_out, n, overlap):
    sets = [ngrams(each, n) for each in set(held_out)]
    n_holders = Counter(ngram for each in sets for ngram in each)
    telling = [{ngram for ngram in each if n_holders[ngram] <= 10} for each in sets]
    return any(len(each & ngrams(text, n)) / len(each) > overlap for each in telling if each)
