"""The same build beside transformers, on tokenizers 0.x, and on tokenizers 1.x."""

import functools
from pathlib import Path

from bench import COMMAND, Bench
from measure import table

# The corpora for each tokenizer. Those that are not on the fast lane get less text.
RACES = {
    "GPT-2": ("prose", "multilingual"),
    "Llama 3": ("prose", "multilingual"),
    "Mistral": ("prose", "multilingual"),
    "BERT": ("multilingual",),
    "T5": ("multilingual",),
}


def versions(bench: Bench) -> None:
    commands, rows = (COMMAND, Path(bench.peer_python).with_name(COMMAND.name)), []
    for label, names in RACES.items():
        corpora = {name: bench.inputs.get(name) for name in names}
        bench.configure(corpora, tokenizer=f'load = "{bench.tokenizer(label)}"')
        builds = (functools.partial(bench.cold, list(corpora.values()), command, "build") for command in commands)
        new, old = bench.race(label, *builds)
        rows.append(
            [label, " and ".join(names), new.seconds, old.seconds, old.seconds / new.seconds, int(old.megabytes)]
        )
    table("On tokenizers 0.23", ["", "Corpora", "1.x, seconds", "0.23, seconds", "Ratio", "0.23, peak MB"], rows)
