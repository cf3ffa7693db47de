"""The `corpus` stage."""

import functools
import itertools
import os
import shutil
from contextlib import suppress
from pathlib import Path

import msgspec
import xxhash

from tok_assets.arrays.verify import first_change
from tok_assets.corpus.build import read_corpus, report_of
from tok_assets.corpus.model import Corpus, Manifest
from tok_assets.corpus.segments import Segment, check_text, read_fields, read_index
from tok_assets.curate.exact import repeated_share
from tok_assets.errors import UserError, listing
from tok_assets.graph import held_out, pictures
from tok_assets.graph.added_sources import remember
from tok_assets.graph.run import Run
from tok_assets.graph.stage import Check, Stage
from tok_assets.graph.store import Store, read_record, write_record
from tok_assets.runtime.files import atomic
from tok_assets.runtime.progress import human_bytes
from tok_assets.sources.conversations import MARK
from tok_assets.sources.problems import Problem

MAX_REPEATED_SHARE = 0.05
PREVIEW_BYTES = 300
N_QUOTED_PROBLEMS = 3

_SUFFIXES = (".segment", ".pack", ".report", ".partial")  # Format 1 named its segments .pack.
_LEFT_OUT = {
    "skipped": "skipped as unreadable",
    "empty": "empty",
    "nothing to learn": "with nothing to learn",
    "passed over": "passed over",
    "header rows": "header or title rows",
    "markers": "markers taken as borders",
}


def no_skipped_records(run: Run, name: str, corpus: Corpus) -> str | None:
    """Every file and record could be read."""
    if not (n_skipped := corpus.tally["skipped"]):
        return None
    faults = (problem for problem in report_of(run.source(name), corpus) if problem.fix)
    first = "; ".join(map(_place_and_cause, itertools.islice(faults, N_QUOTED_PROBLEMS)))
    return f"{n_skipped:,} records or files were skipped ({first}); {_report_path(run.store, name)} lists them"


def few_repeated_documents(run: Run, name: str, corpus: Corpus) -> str | None:
    """At most 5% of the documents repeat an earlier one, unless a rule drops those. A large corpus is sampled."""
    if run.source(name).settings.dedup or (run.settings.curate.duplicates and corpus.manifest.role == "train"):
        return None
    share = repeated_share(corpus)
    return f"{share:.0%} of the documents are repeats; dedup = true drops them" if share > MAX_REPEATED_SHARE else None


class CorpusStage(Stage[Corpus]):
    """A source's documents in order, and where each came from."""

    name = "corpus"
    kinds = ("python", "text")
    checks = (Check(no_skipped_records), Check(few_repeated_documents))

    def is_current(self, run: Run, name: str, stored: Corpus) -> bool:
        if stored.tally["repeats"]:  # Release 0.1.0 dropped repeats in this stage, and did not list them.
            return False
        return stored.manifest.signature == run.source(name).signature and _has_its_segments(stored)

    def why_stale(self, run: Run, name: str, stored: Corpus) -> str:
        source = run.source(name)
        if not _has_its_segments(stored):
            return "damaged"
        if not stored.manifest.location:
            return "an earlier release read it"
        if stored.manifest.rules != source.rules:
            return "its read settings changed"
        if (earlier_files := stored.files()) is None:
            return "its files changed"
        before, now = ({file.path: file for file in files} for files in (earlier_files, source.files))
        changes = {
            "new": [path for path in now if path not in before],
            "changed": [path for path, file in now.items() if before.get(path, file) != file],
            "removed": [path for path in before if path not in now],
        }
        described = [f"{kind}: {listing(paths, 3)}" for kind, paths in changes.items() if paths]
        return "; ".join(described) or "its settings, its role or the files that are passed over changed"

    def work(self, run: Run, name: str) -> tuple[Corpus, float]:
        earlier, source = run.stored(self.name, name), run.source(name)
        if earlier and not run.is_build and 2 * source.n_bytes < earlier.manifest.source_bytes:
            # A half-mounted disk looks like a corpus that shrank.
            shrunk = f"from {human_bytes(earlier.manifest.source_bytes)} to {human_bytes(source.n_bytes)}"
            advice = source.error or f"Its source has shrunk {shrunk}. If that is meant, run `tok-assets build`."
            raise UserError(f"The corpus `{name}` is kept as it was. {advice}")
        corpus = held_out.read_today(run, name)
        held_out.guard(run, name)
        kept = {segment.name for segment in earlier.segments()} if earlier else set()
        reused_bytes = sum(span.text_bytes for each in corpus.segments() if each.name in kept for span in each.spans)
        return corpus, min(reused_bytes / max(corpus.n_bytes, 1), 1)

    def publish(self, run: Run, name: str, draft: Corpus) -> Corpus:
        lines = (msgspec.json.encode(problem) + b"\n" for problem in report_of(run.source(name), draft))
        if first := next(lines, None):
            with atomic(_report_path(run.store, name)) as temporary, temporary.open("wb") as file:
                file.writelines(itertools.chain([first], lines))
        else:
            _report_path(run.store, name).unlink(missing_ok=True)
        for added in run.added.keys() & {name, name.rpartition(".")[0]}:  # A benchmark has only held-out corpora.
            remember(run.store, added, run.added[added])
        write_record(draft.folder / "manifest", draft.manifest)
        _delete_segments(draft.folder, but={Path(segment.name).stem for segment in draft.segments()})
        return draft

    def tidy(self, run: Run) -> None:
        held_out.retire_lost_corpora(run)

    def load(self, store: Store, name: str) -> Corpus | None:
        manifest = read_record(self.path(store, name) / "manifest", Manifest)
        return Corpus(name, self.path(store, name), manifest) if manifest else None

    def path(self, store: Store, name: str) -> Path:
        return store.root / "corpus" / name

    def remove(self, store: Store, name: str) -> None:
        _report_path(store, name).unlink(missing_ok=True)
        with suppress(OSError):  # The folder is gone already, or someone else's file is in it.
            _delete_segments(folder := self.path(store, name), but=set())
            (folder / "manifest").unlink(missing_ok=True)
            folder.rmdir()

    def version(self, value: Corpus) -> str:
        return value.version

    def verify(self, run: Run, name: str) -> None:
        """Read the source anew, and check the stored segments against their checksums."""
        stored, scratch = run.stored(self.name, name), run.store.scratch / f"verify-{name}"
        try:
            today = read_corpus(run.source(name), scratch, None, run.pool, run.progress, stored.manifest.fields)
            if _content(today) != _content(stored):
                is_whole = not run.stored("curated", name).record.counts
                where = first_change(today, run.stored("tokens", name)) if is_whole else ""
                raise UserError(f"The corpus `{name}` is out of date{where}. Run `tok-assets refresh`.")
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
        list(run.pool.map(functools.partial(_check_segment, stored.folder), stored.segments()))

    def facts(self, run: Run, name: str, value: Corpus) -> dict[str, object]:
        facts: dict[str, object] = {"documents": value.n_docs, "bytes": value.n_bytes, "role": value.manifest.role}
        facts |= {key: value.tally[key] for key in _LEFT_OUT}
        if (report := _report_path(run.store, name)).exists():
            facts["report"] = report
        if value.n_docs:
            text, file, line = value.document(0, PREVIEW_BYTES)
            facts["preview"] = f"{file}:{line}: {text.removeprefix(MARK.decode())}"
            facts["document lengths"] = pictures.document_lengths(value.segments())
        return facts

    def summary(self, run: Run, name: str, value: Corpus) -> list[str]:
        counts = [f"{value.tally[key]:,} {words}" for key, words in _LEFT_OUT.items() if value.tally[key]]
        report = _report_path(run.store, name)
        return [f"{name}: {', '.join(counts)}{f'; see {report}' * report.exists()}"] * bool(counts)


def _content(corpus: Corpus) -> tuple[str, ...]:
    fields = xxhash.xxh3_128()
    for span in corpus.spans():
        fields.update(read_fields(corpus.folder, span))
    return corpus.fingerprint, corpus.manifest.role, corpus.manifest.family, fields.hexdigest()


def _report_path(store: Store, name: str) -> Path:
    return store.root / f"corpus/{name}.report.jsonl"


def _place_and_cause(problem: Problem) -> str:
    return str(msgspec.structs.replace(problem, fix="")).removesuffix(".")


def _has_its_segments(corpus: Corpus) -> bool:
    return {segment.name for segment in corpus.segments()} <= set(os.listdir(corpus.folder))


def _check_segment(folder: Path, segment: Segment) -> None:
    for span in segment.spans:
        check_text(folder, span)
        read_index(folder, span)


def _delete_segments(folder: Path, but: set[str]) -> None:
    for path in folder.iterdir():
        if path.suffix in _SUFFIXES and path.stem not in but:
            path.unlink()
