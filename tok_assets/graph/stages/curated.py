"""The `curated` stage."""

import functools
import shutil
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from tok_assets.corpus.model import Corpus, Manifest, Part
from tok_assets.curate.cache import cache_folder
from tok_assets.curate.exact import LEAST_COPY_BYTES
from tok_assets.curate.examples import Example, examples_of
from tok_assets.curate.rule import Context
from tok_assets.curate.rules import held_out_rules, shared_rules
from tok_assets.curate.selection import Selection, select
from tok_assets.errors import Damaged, UserError
from tok_assets.graph import held_out
from tok_assets.graph.run import Run
from tok_assets.graph.stage import Stage
from tok_assets.graph.store import Store, read_record, write_record
from tok_assets.runtime.files import random_name
from tok_assets.runtime.fingerprints import fingerprint, non_default

Lists = dict[str, Path]  # Drafts of Parquet files, by their path in the build folder.

DROPPED_LIST = "curated/{}.dropped.parquet"
DOCUMENTS = "documents/{}.parquet"
LISTS = (DROPPED_LIST, DOCUMENTS)


class Record(msgspec.Struct):
    """What is stored of a selection."""

    corpus: str  # The version of the corpus that it was made from.
    settings: str
    others: dict[str, str]  # The versions of the corpora that it was compared with.
    version: str
    n_docs: int
    counts: dict[str, int]  # The dropped documents, by rule.
    n_short_copies: int
    parts: list[Part] | None  # None if all documents are kept.
    lists: dict[str, int]  # The size of each Parquet file.
    examples: list[Example]


@dataclass(frozen=True)
class Curated:
    record: Record
    load_corpus: Callable[[], Corpus]
    drafts: Lists

    @functools.cached_property
    def corpus(self) -> Corpus:
        """The documents that are kept."""
        whole = self.load_corpus()
        return whole if self.record.parts is None else whole.with_parts(self.record.parts)


class CuratedStage(Stage[Curated]):
    """The documents that the rules keep. It copies no text, and lists each document that it leaves out."""

    name = "curated"
    inputs = ("corpus",)
    kinds = ("numpy", "parquet")
    is_implied = True

    def settings_version(self) -> str:
        return fingerprint(non_default(self.settings.curate))

    def brings_along(self, run: Run, names: Collection[str]) -> list[str]:
        roles = {name: _roles(run, name) for name in run.sources}
        if not shared_rules(self.settings.curate) and all(roles.get(name, set()) <= {"train"} for name in names):
            return []
        return [name for name in run.sources if (each := run.stored("corpus", name)) and each.manifest.role == "train"]

    def is_current(self, run: Run, name: str, stored: Curated) -> bool:
        record, corpus = stored.record, run.input("corpus", name)
        if (record.corpus, record.settings) != (corpus.version, self._settings_of(run, name)):
            return False
        others = {other.name: other.version for other in self._others(run, corpus)}
        curate = self.settings.curate
        compares_more = shared_rules(curate) or held_out_rules(run.source(name).settings, curate) - {"held-out copy"}
        if compares_more or record.n_short_copies or "held-out copy" in record.counts:
            return others == record.others
        return others.items() <= record.others.items()  # No copy was found, so a corpus that is gone changes nothing.

    def why_stale(self, run: Run, name: str, stored: Curated) -> str:
        if stored.record.settings != self._settings_of(run, name):
            return "its rules changed"
        if stored.record.corpus != run.input("corpus", name).version:
            return super().why_stale(run, name, stored)
        return "a corpus that it is compared with has changed"

    def work(self, run: Run, name: str) -> tuple[Curated, float]:
        corpus = run.input("corpus", name)
        held_out.guard(run, name)
        selection, drafts = self._select(run, corpus, run.store.root / self.name), Lists()
        if selection.counts:
            from tok_assets.curate.lists import write_dropped

            drafts[DROPPED_LIST.format(name)] = run.store.scratch / f"{random_name()}.parquet"
            write_dropped(drafts[DROPPED_LIST.format(name)], selection.verdicts)
        kept = selection.kept
        if fields := run.source(name).settings.keep_fields:
            from tok_assets.curate.lists import write_documents

            drafts[DOCUMENTS.format(name)] = run.store.scratch / f"{random_name()}.parquet"
            write_documents(drafts[DOCUMENTS.format(name)], kept, fields)
        record = Record(
            corpus.version,
            self._settings_of(run, name),
            {other.name: _version_as_used(run, other) for other in self._others(run, corpus)},
            fingerprint(kept.fingerprint, kept.manifest.role, kept.manifest.family),
            kept.n_docs,
            selection.counts,
            sum(verdict.drops.n_spared for verdict in selection.verdicts),
            kept.manifest.parts if selection.counts else None,
            {place: draft.stat().st_size for place, draft in drafts.items()},
            examples_of(selection.verdicts),
        )
        return Curated(record, lambda: corpus, drafts), 0.0

    def _select(self, run: Run, corpus: Corpus, caches: Path) -> Selection:
        context = Context(
            self.settings.curate,
            run.sources,
            _corpora(run, are_held_out=True) if corpus.manifest.role == "train" else [],
            caches,
            run.store.scratch,
            run.pool,
            run.progress,
            lambda key, work: run.once((self.name, key), work),
        )
        return select(corpus, lambda: _corpora(run, are_held_out=False), context)

    def _settings_of(self, run: Run, name: str) -> str:
        is_training = run.input("corpus", name).manifest.role == "train"
        return fingerprint(run.source(name).rules, is_training and self.settings_version())

    def _others(self, run: Run, corpus: Corpus) -> list[Corpus]:
        if corpus.manifest.role != "train":
            return []
        curate = self.settings.curate
        others = _corpora(run, are_held_out=False) if shared_rules(curate) else []
        needs_held_out = held_out_rules(run.source(corpus.name).settings, curate)
        return others + _corpora(run, are_held_out=True) if needs_held_out else others

    def publish(self, run: Run, name: str, draft: Curated) -> Curated:
        path, places = self.path(run.store, name), [pattern.format(name) for pattern in LISTS]
        if draft.drafts:  # After a kill, no earlier record may stand beside a new list.
            path.unlink(missing_ok=True)
        for place in places:
            if place in draft.drafts:
                run.store.publish_file(draft.drafts[place], run.store.root / place)
            else:
                run.store.remove(run.store.root / place)
        write_record(path, draft.record)
        return replace(draft, drafts={})

    def load(self, store: Store, name: str) -> Curated | None:
        def load_corpus() -> Corpus:
            manifest = read_record((folder := store.root / "corpus" / name) / "manifest", Manifest)
            if not record or not manifest or (corpus := Corpus(name, folder, manifest)).version != record.corpus:
                raise UserError(f"`curated` of `{name}` is out of date. Run `tok-assets refresh`.")
            return corpus

        record = None if store.is_marked_damaged(path := self.path(store, name)) else read_record(path, Record)
        lists = {store.root / place: size for place, size in record.lists.items()} if record else {}
        is_whole = all(path.exists() and path.stat().st_size == size for path, size in lists.items())
        return Curated(record, load_corpus, {}) if record and is_whole else None

    def path(self, store: Store, name: str) -> Path:
        return store.root / f"curated/{name}.selection"

    def remove(self, store: Store, name: str) -> None:
        for path in (self.path(store, name), *(store.root / pattern.format(name) for pattern in LISTS)):
            store.remove(path)
        shutil.rmtree(cache_folder(store.root / self.name, name), ignore_errors=True)

    def version(self, value: Curated) -> str:
        return value.record.version

    def verify(self, run: Run, name: str) -> None:
        """Apply the rules anew, without their caches."""
        today, stored = self._select(run, run.input("corpus", name), run.store.scratch), run.input(self.name, name)
        if (today.kept.fingerprint, today.counts) != (stored.corpus.fingerprint, stored.record.counts):
            self.remove(run.store, name)
            path = self.path(run.store, name)
            raise Damaged(f"{path} is not what the rules give today. Run `tok-assets refresh` to remake it.", path)

    def facts(self, run: Run, name: str, value: Curated) -> dict[str, object]:
        record = value.record
        facts: dict[str, object] = {"documents": record.n_docs, "short held-out copies kept": record.n_short_copies}
        facts |= {f"dropped: {rule}": count for rule, count in record.counts.items()}
        return facts | ({"dropped list": run.store.root / DROPPED_LIST.format(name)} if record.counts else {})

    def summary(self, run: Run, name: str, value: Curated) -> list[str]:
        record, lines = value.record, []
        if record.counts:
            counts = ", ".join(f"{rule} {count:,}" for rule, count in record.counts.items())
            n_dropped, path = sum(record.counts.values()), run.store.root / DROPPED_LIST.format(name)
            lines.append(f"{name}: {n_dropped:,} of {n_dropped + record.n_docs:,} left out ({counts}); see {path}")
        if record.n_short_copies:
            lines.append(f"{name}: {record.n_short_copies:,} held-out copies under {LEAST_COPY_BYTES} bytes are kept")
        return lines

    def for_users(self, value: Curated) -> Corpus:
        return value.corpus


def _roles(run: Run, name: str) -> set[str]:
    """The role that a corpus has today and the one that it is stored with."""
    stored = run.stored("corpus", name)
    return {run.sources[name].role, *([stored.manifest.role] if stored else [])}


def _corpora(run: Run, *, are_held_out: bool) -> list[Corpus]:
    """The training or the held-out corpora. One that cannot be read counts as it is stored, and holds back no other."""

    def find() -> list[Corpus]:
        names = [name for name in run.sources if any((role != "train") == are_held_out for role in _roles(run, name))]
        corpora = (run.input("corpus", name) if run.is_build else run.latest("corpus", name) for name in names)
        return [corpus for corpus in corpora if corpus and (corpus.manifest.role != "train") == are_held_out]

    return run.once(("corpora", are_held_out), find)


def _version_as_used(run: Run, other: Corpus) -> str:
    """A training corpus is taken through today's rules. If it is stored with others, the result must not count."""
    is_settled = other.manifest.role != "train" or other.manifest.rules == run.sources[other.name].rules
    return other.version if is_settled else ""
