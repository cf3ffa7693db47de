"""What the sections share: the inputs, a project folder, and rounds of cold runs."""

import os
import statistics
import sys
from collections.abc import Callable, Mapping
from pathlib import Path

from inputs import Inputs
from measure import BIN, HERE, Figures, measure, start_cold

import tok_assets

PYTHON, COMMAND = sys.executable, BIN / "tok-assets"
WITHOUT_DAGSTER = PYTHON, HERE / "without_dagster.py"
MORE_ROUNDS, SHORT_RACE_SECONDS = 8, 45  # A shared host disturbs short races most, so they go on, two rounds at a time.
TOKENIZERS = {
    "GPT-2": "openai-community/gpt2",
    "RoBERTa": "FacebookAI/roberta-base",
    "SmolLM2": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "BERT": "google-bert/bert-base-uncased",
    "XLM-R": "FacebookAI/xlm-roberta-base",
    "T5": "google-t5/t5-small",
}


class Bench:
    def __init__(self, data: Path, rounds: int) -> None:
        self.inputs, self.rounds = Inputs(data), rounds
        self.home = data / "project"
        self.out, self.peer_out = self.home / "data/build", self.home / "peer"
        self.home.mkdir(parents=True, exist_ok=True)
        self.peer_python = os.environ["TOK_ASSETS_PEER_PYTHON"]

    def race(self, label: str, *runners: Callable[[], Figures]) -> list[Figures]:
        """For each runner, the median time of rounds that alternate, the highest peak and the last output."""
        rounds: list[list[Figures]] = []
        while len(rounds) < self.rounds or (
            len(rounds) < self.rounds + MORE_ROUNDS
            and (len(rounds) % 2 == 0 or sum(run.seconds for runs in rounds for run in runs) < SHORT_RACE_SECONDS)
        ):
            rounds.append([run() for run in runners])
        print(f"{label}:", *("/".join(f"{run.seconds:.1f}" for run in runs) for runs in rounds), file=sys.stderr)
        return [
            Figures(statistics.median(run.seconds for run in runs), max(run.megabytes for run in runs), runs[-1].output)
            for runs in zip(*rounds, strict=True)
        ]

    def limit(self, tokenizer: Path, engine: str, parser: str, source: Path) -> Figures:
        start_cold([self.peer_out], [source])
        return measure(PYTHON, HERE / "limit.py", tokenizer, engine, parser, source, self.peer_out)

    def cold(self, sources: list[Path], *command: object, settle: bool = False) -> Figures:
        start_cold([self.out], sources, settle=settle)
        return measure(*command, cwd=self.home)

    def configure(self, corpora: Mapping[str, Path], more: str = "", tokenizer: str = "") -> None:
        tables = "".join(f'[corpus.{name}]\nsource = "{source}"\n' for name, source in corpora.items())
        tokenizer = tokenizer or f'load = "{self.tokenizer()}"'
        (self.home / "tok-assets.toml").write_text(f"[tokenizer]\n{tokenizer}\n{more}{tables}")

    def tokenizer(self, label: str = "GPT-2") -> Path:
        path = self.inputs.root / "tokenizers" / label.lower() / "tokenizer.json"
        if not path.exists():
            tok_assets.load_tokenizer(TOKENIZERS[label]).save(path)
        return path
