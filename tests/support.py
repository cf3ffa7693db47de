"""A project folder to test in, and small real inputs."""

import functools
import io
import json
import os
import random
import shutil
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import h5py
from commands import run_forked

from tok_assets.errors import UserError
from tok_assets.graph.table import new_run
from tok_assets.settings import load_settings
from tok_assets.tokenizer.spec import BYTE_LETTERS, byte_level_bpe

REPOSITORY = Path(__file__).parent.parent
SAMPLE = REPOSITORY / "data" / "corpora"
BIN = Path(sys.executable).parent
MARK = "<|endoftext|>"
SEPARATOR = 256  # Of the byte tokenizer.
BYTES = '[tokenizer]\nload = "bytes.json"\n'
TRAINED = "[tokenizer]\ntrain = { vocab_size = 600 }\n"


def byte_tokenizer():
    """A BPE with no merges: an id is its byte, so a test can read the arrays with no library."""
    return byte_level_bpe({letter: byte for byte, letter in BYTE_LETTERS.items()} | {MARK: SEPARATOR}, [], [MARK])


class Project:
    """A folder with settings and corpora. It starts with the byte tokenizer and no corpus."""

    def __init__(self, root):
        self.root = Path(root)
        self.corpora = self.root / "data" / "corpora"
        self.out = self.root / "data" / "build"
        self.corpora.mkdir(parents=True, exist_ok=True)
        (self.root / "bytes.json").write_text(json.dumps(byte_tokenizer()))
        self.configure()

    def configure(self, text=BYTES, **read):
        """`read` are keys of [read]."""
        keys = "".join(f"{key} = {json.dumps(value)}\n" for key, value in read.items())
        (self.root / "tok-assets.toml").write_text(f"{text}\n[read]\n{keys}" if read else text)
        return self

    def write(self, files):
        """`files` maps paths under the corpora folder to text or bytes."""
        for name, content in files.items():
            path = self.corpora / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return self

    def add_sample(self):
        shutil.copytree(SAMPLE, self.corpora, dirs_exist_ok=True)
        return self

    def open_run(self):
        return new_run(load_settings(self.root / "tok-assets.toml"))

    def build(self):
        """A build in this process, without Dagster. Returns the finished run."""
        return self._run(is_build=True)

    def refresh(self):
        return self._run(is_build=False)

    def _run(self, is_build):
        """The run gets its `notices`, its `failures` by corpus, and as `outcomes` the drafts that it published."""
        with self.open_run() as run:
            run.notices, run.failures, run.outcomes = [], {}, {}
            run.progress.on_notice.append(run.notices.append)
            run.hold()
            run.select([name for name, stage in run.stages.items() if is_build or not stage.is_fit], run.sources)
            for stage in run.stages:
                for name, future in run.checked_outputs(stage, set(run.due(stage)) - run.failures.keys()):
                    try:
                        run.publish(output := future.result())
                        run.outcomes |= {(stage, name): output} if output.is_draft else {}
                    except UserError as error:
                        if is_build:
                            raise
                        run.failures[name] = error
        return run

    def command(self, *arguments, program="tok-assets", code=0, env=os.environ, is_fresh=False, **options):
        """Runs the real command; with `is_fresh`, from its script on. `said` is all that it printed."""
        run = functools.partial(subprocess.run, capture_output=True, text=True) if is_fresh else run_forked
        done = run([BIN / program, *arguments], cwd=self.root, env=env, timeout=200, **options)
        done.said = done.stdout + done.stderr
        assert done.returncode == code, done.said
        assert program != "tok-assets" or "Traceback" not in done.said, done.said
        return done

    def read(self, path):
        """Every dataset and attribute of a file in the build folder, by plain h5py."""
        with h5py.File(self.out / path) as file:
            return {name: data[:] for name, data in file.items()} | dict(file.attrs)

    def ids(self, name, asset="tokens"):
        """Each document's ids, after its separator."""
        file = self.read(f"{asset}/{name}.h5")
        tokens, docs = file["tokens"].tolist(), file["docs"].tolist()
        assert all(tokens[at] == file["separator"] for at in docs)
        return [tokens[start + 1 : stop] for start, stop in zip(docs, [*docs[1:], len(tokens)], strict=False)]

    def documents(self, name):
        """With the byte tokenizer, the text that the arrays hold."""
        return [bytes(ids).decode() for ids in self.ids(name)]

    def outputs(self):
        """The tokenizer and what each HDF5 file holds for users, in a form that `==` compares."""
        files = {str(path.relative_to(self.out)) for path in self.out.glob("*/*.h5") if path.parent.name != "history"}
        files |= {path.name for path in self.out.glob("*.h5")}
        content = {
            name: {
                key: value.tobytes() if hasattr(value, "tobytes") else value
                for key, value in self.read(name).items()
                if key not in ("parts", "fingerprint")
            }
            for name in files
        }
        return content | {"tokenizer.json": (self.out / "tokenizer.json").read_bytes()}

    def report(self, name):
        path = self.out / "corpus" / f"{name}.report.jsonl"
        return [json.loads(line) for line in path.read_text().splitlines()]


def flip(project, path, dataset, at):
    with h5py.File(project.out / path, "r+") as file:
        file[dataset][at] ^= 1


def jsonl(*texts, field="text"):
    return "".join(json.dumps({field: text}, ensure_ascii=False) + "\n" for text in texts).encode()


def tar(members):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, content in members.items():
            data = content.encode() if isinstance(content, str) else content
            header = tarfile.TarInfo(name)
            header.size = len(data)
            archive.addfile(header, io.BytesIO(data))
    return buffer.getvalue()


def zipped(members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def prose(n_docs, seed=0, n_words=40):
    """Distinct documents made of stretches of the sample novel."""
    words = (SAMPLE / "novel" / "09-chapter-05.txt").read_text().split()
    generator = random.Random(seed)
    starts = (generator.randrange(len(words) - n_words) for _ in range(n_docs))
    return [f"{seed}.{number} {' '.join(words[start : start + n_words])}" for number, start in enumerate(starts)]
