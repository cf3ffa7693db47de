"""The `tokenizer` stage."""

from pathlib import Path

import msgspec
import xxhash

from tok_assets.errors import UserError, listing
from tok_assets.graph.run import Run
from tok_assets.graph.stage import SHARED, Stage
from tok_assets.graph.store import Store
from tok_assets.runtime.files import write_bytes
from tok_assets.runtime.memory import return_freed_memory
from tok_assets.settings import Settings
from tok_assets.tokenizer.chat.options import with_given_template
from tok_assets.tokenizer.files import CONFIG
from tok_assets.tokenizer.model import Facts, Tokenizer
from tok_assets.tokenizer.origin import inputs_fingerprint, must_reload, settings_fingerprint


class Fit(msgspec.Struct, frozen=True):
    """A tokenizer, and fingerprints of the settings and the inputs that it was made from."""

    tokenizer: Tokenizer
    settings: str
    inputs: str


class _FitRecord(msgspec.Struct):
    facts: Facts
    settings: str
    inputs: str


class TokenizerStage(Stage[Fit]):
    """The tokenizer that all corpora share, loaded or trained. A run with it is a build, and can change ids."""

    name = "tokenizer"
    kinds = ("huggingface", "json")
    is_partitioned = False
    is_fit = True

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.inputs = ("curated",) if settings.tokenizer.train else ()
        self._table = settings.tokenizer

    def corpora(self, run: Run) -> list[str]:
        if (train := self._table.train) is None:
            return []
        if held_out := [name for name in train.corpora if run.source(name).role != "train"]:
            raise UserError(
                f"[tokenizer.train] corpora names held-out data: {listing(held_out)}. Take it off the list."
            )
        return sorted(set(train.corpora)) or run.training_corpora

    def settings_version(self) -> str:
        return settings_fingerprint(self._table)

    def fingerprint(self, run: Run, name: str) -> str:
        corpora = [curated.corpus for curated in run.inputs("curated", self.corpora(run))]
        return inputs_fingerprint(self._table, self.settings.root, [corpus.fingerprint for corpus in corpora])

    def is_current(self, run: Run, name: str, stored: Fit) -> bool:
        if self.why_not_kept(run, stored) or (run.is_build and must_reload(self._table, stored.tokenizer.facts)):
            return False
        return stored.inputs == self.fingerprint(run, name)

    def why_stale(self, run: Run, name: str, stored: Fit) -> str:
        return "its inputs changed; a refresh keeps it, and a build would refit it"

    def why_not_kept(self, run: Run, stored: Fit | None) -> str | None:
        if stored and stored.settings != self.settings_version():
            return "from other settings"
        return super().why_not_kept(run, stored)

    def work(self, run: Run, name: str) -> tuple[Fit, float]:
        inputs = self.fingerprint(run, name)
        if self._table.train:
            from tok_assets.tokenizer.train import train

            corpora = [curated.corpus for curated in run.inputs("curated", self.corpora(run))]
            advance = run.progress.expect("Training", n_bytes := sum(corpus.n_bytes for corpus in corpora))
            tokenizer = train(corpora, self.settings.tokenizer, run.pool, run.progress.notice)
            advance(n_bytes)
        else:
            from tok_assets.tokenizer.load import load

            tokenizer = load(self.settings.tokenizer, self.settings.root)
        return_freed_memory()
        return Fit(tokenizer, self.settings_version(), inputs), 0.0

    def publish(self, run: Run, name: str, draft: Fit) -> Fit:
        path, json, config = self.path(run.store, name), draft.tokenizer.json, self._config(draft)
        if path.exists():
            self._keep_if_replaced(run, draft.tokenizer)
        path.with_name(CONFIG).unlink(missing_ok=True)  # After a kill, there must be no config for another tokenizer.
        # The record is named by the JSON's hash and comes first, so a kill between the two leaves a matching pair.
        record = _record_of(json)
        run.store.write_state(record, _FitRecord(draft.tokenizer.facts, draft.settings, draft.inputs))
        write_bytes(path, json)
        for other in run.store.root.glob("state/tokenizer-*.record"):
            if other.stem != record:
                other.unlink()
        write_bytes(path.with_name(CONFIG), config)
        return draft

    def tidy(self, run: Run) -> None:
        """Put the config back if it is missing or changed. That needs no new tokenizer."""
        path, stored = run.store.root / CONFIG, run.stored(self.name)
        if stored and not (path.exists() and path.read_bytes() == self._config(stored)):
            write_bytes(path, self._config(stored))

    def _config(self, fit: Fit) -> bytes:
        return with_given_template(fit.tokenizer, self._table, self.settings.root).config

    def _keep_if_replaced(self, run: Run, new: Tokenizer) -> None:
        """Copy the stored tokenizer to history/, unless `new` gives the same ids."""
        from tok_assets.tokenizer.describe import self_contained

        path, stored = self.path(run.store, SHARED), run.stored(self.name)
        if stored.tokenizer.fingerprint == new.fingerprint if stored else new.matches(path.read_bytes()):
            return
        json = self_contained(stored.tokenizer) if stored else path.read_bytes()
        write_bytes(kept := run.store.keep_in_history(path, _record_of(json)), json)
        run.progress.notice(f'The tokenizer and its ids have changed. To go back, set [tokenizer] load = "{kept}".')

    def load(self, store: Store, name: str) -> Fit | None:
        if not (path := self.path(store, name)).exists():
            return None
        record = store.state(_record_of(json := path.read_bytes()), _FitRecord)
        return Fit(Tokenizer(json, record.facts), record.settings, record.inputs) if record else None

    def path(self, store: Store, name: str) -> Path:
        return store.root / "tokenizer.json"

    def version(self, value: Fit) -> str:
        return value.tokenizer.fingerprint

    def facts(self, run: Run, name: str, value: Fit) -> dict[str, object]:
        facts = value.tokenizer.facts
        return {
            "name": facts.name,
            "vocab_size": facts.vocab_size,
            "separator": f"{facts.separator_token} (id {facts.separator})",
            "bos": facts.bos,
            "vocabulary": facts.vocabulary,
        }

    def for_users(self, value: Fit) -> Tokenizer:
        return value.tokenizer


def _record_of(json: bytes) -> str:
    return f"tokenizer-{xxhash.xxh3_128_hexdigest(json)}"
