"""What the sections share: the inputs, a project folder, and rounds of cold runs."""

import os
import shutil
import statistics
import subprocess
import sys
from collections.abc import Callable, Mapping
from pathlib import Path

from huggingface_hub import hf_hub_download
from inputs import Inputs
from measure import BIN, HERE, Figures, measure, start_cold

import tok_assets

PYTHON, COMMAND = sys.executable, BIN / "tok-assets"
WITHOUT_DAGSTER = PYTHON, HERE / "without_dagster.py"
RELEASE = os.environ.get("TOK_ASSETS_RELEASE")  # The command of an earlier release, to compare with.
HUB_TOKENIZERS = {
    "GPT-2": "openai-community/gpt2",
    "Llama 3": "HuggingFaceTB/SmolLM3-3B",  # It has Llama 3's vocabulary, and needs no login.
    "BERT": "google-bert/bert-base-uncased",
    "T5": "google-t5/t5-small",
    "XLM-R": "FacebookAI/xlm-roberta-base",
}
FIND_MISTRAL = "import mistral_common; print(mistral_common.__path__[0] + '/data/tokenizer.model.v1')"


class Bench:
    def __init__(self, data: Path, rounds: int) -> None:
        self.inputs, self.rounds = Inputs(data), rounds
        self.home = data / "project"
        self.out, self.peer_out = self.home / "data/build", self.home / "peer"
        self.home.mkdir(parents=True, exist_ok=True)
        self.peer_python = os.environ["TOK_ASSETS_PEER_PYTHON"]
        packages = Path(self.peer_python).parents[1] / "lib"  # They are installed without bytecode, which users have.
        subprocess.run([self.peer_python, "-m", "compileall", "-qq", "-j0", packages])

    def race(self, label: str, *runners: Callable[[], Figures], n_rounds: int = 0) -> list[Figures]:
        """For each runner, the median time of rounds that alternate, the highest peak and the last output."""
        rounds = [[run() for run in runners] for _ in range(n_rounds or self.rounds)]
        print(f"{label}:", *("/".join(f"{run.seconds:.1f}" for run in runs) for runs in rounds), file=sys.stderr)
        return [
            Figures(statistics.median(run.seconds for run in runs), max(run.megabytes for run in runs), runs[-1].output)
            for runs in zip(*rounds, strict=True)
        ]

    def limit(self, engine: str, parser: str, source: Path) -> Figures:
        start_cold([self.peer_out], [source])
        return measure(PYTHON, HERE / "limit.py", self.tokenizer(), engine, parser, source, self.peer_out)

    def cold(self, sources: list[Path], *command: object, settle: bool = False) -> Figures:
        start_cold([self.out], sources, settle=settle)
        return measure(*command, cwd=self.home)

    def configure(self, corpora: Mapping[str, Path], more: str = "", tokenizer: str = "") -> None:
        tables = "".join(f'[corpus.{name}]\nsource = "{source}"\n' for name, source in corpora.items())
        tokenizer = tokenizer or f'load = "{self.tokenizer()}"'
        (self.home / "tok-assets.toml").write_text(f"[tokenizer]\n{tokenizer}\n{more}{tables}")

    def tokenizer(self, label: str = "GPT-2") -> Path:
        path = self.inputs.root / "tokenizers" / label.lower().replace(" ", "-") / "tokenizer.json"
        if path.exists():
            return path
        if label == "Mistral":  # The peers' environment has its SentencePiece model.
            model = measure(self.peer_python, "-c", FIND_MISTRAL).output.strip()
            tok_assets.load_tokenizer(shutil.copy(model, self.home / "mistral.model")).save(path)
        else:
            path.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(hf_hub_download(HUB_TOKENIZERS[label], "tokenizer.json"), path)  # As it is published.
        return path
