"""The `mix` stage."""

from contextlib import suppress
from pathlib import Path

from tok_assets.errors import UserError, listing
from tok_assets.exports.report import columns
from tok_assets.graph.run import Run
from tok_assets.graph.stage import SHARED, Markdown, Stage
from tok_assets.graph.store import Store
from tok_assets.runtime.files import write_bytes
from tok_assets.runtime.fingerprints import fingerprint, non_default
from tok_assets.settings import Settings
from tok_assets.training.mixture import Mixture, plan_from_sizes


class MixStage(Stage[Mixture]):
    """How many tokens each training corpus gives to the loader and the exports, by the table [mix]."""

    name = "mix"
    inputs = ("tokens",)
    kinds = ("json",)
    is_partitioned = False
    works_ahead = False  # It describes the published files, which are the ones that a loader opens.

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.is_enabled = settings.mix.enabled

    def corpora(self, run: Run) -> list[str]:
        weights = self.settings.mix.weights
        return [name for name in run.training_corpora if not weights or weights.get(name)]

    def settings_version(self) -> str:
        return fingerprint(non_default(self.settings.mix))

    def fingerprint(self, run: Run, name: str) -> str:
        return self.version(self._plan(run))

    def version(self, value: Mixture) -> str:
        return fingerprint(value.to_json())

    def why_stale(self, run: Run, name: str, stored: Mixture) -> str:
        return "not planned from the tokens and [mix] as they are now"

    def work(self, run: Run, name: str) -> tuple[Mixture, float]:
        return self._plan(run), 0.0

    def _plan(self, run: Run) -> Mixture:
        """As in the exports, a corpus whose source is gone stays in the mixture until a build or `clean`."""
        earlier = None if run.is_build else run.stored(self.name)
        sizes, roles = {}, {}
        for name in {*run.sources, *(earlier.corpora if earlier else ())}:
            if file := run.stored("tokens", name):
                sizes[name], roles[name] = file.places["tokens"].length, file.attributes["split"]
            elif name in run.sources and (self.settings.mix.weights or {}).get(name):
                raise UserError(f"[mix] weights: `{name}` has no tokens yet. Run `tok-assets refresh`.")
            elif name in run.sources:
                sizes[name], roles[name] = 0, run.sources[name].role
        return plan_from_sizes(sizes, roles, self.settings.mix)

    def publish(self, run: Run, name: str, draft: Mixture) -> Mixture:
        write_bytes(self.path(run.store, name), draft.to_json().encode())
        return draft

    def load(self, store: Store, name: str) -> Mixture | None:
        with suppress(UserError):
            return Mixture.read(self.path(store, name))
        return None

    def path(self, store: Store, name: str) -> Path:
        return store.root / "mix.json"

    def facts(self, run: Run, name: str, value: Mixture) -> dict[str, object]:
        most_epochs = max(portion.epochs for portion in value.corpora.values())
        table = Markdown.of_table(_lines(value))
        return {"tokens": value.tokens, "most epochs": round(most_epochs, 3), "corpora": table}

    def summary(self, run: Run, name: str, value: Mixture) -> list[str]:
        return ["", f"Mixture of {value.tokens:,} tokens: {self.path(run.store, name)}", *_lines(value)]

    def for_users(self, value: Mixture) -> Path:
        return self.path(Store(self.settings.build_folder), SHARED)


def _lines(mixture: Mixture) -> list[str]:
    rows = [
        [name, f"{portion.share:.1%}", f"{portion.tokens:,}", f"{portion.epochs:.3g}"]
        for name, portion in mixture.corpora.items()
    ]
    left_out = [f"Not in the mixture: {listing(mixture.left_out)}."] if mixture.left_out else []
    return [*columns([["corpus", "share", "tokens", "epochs"], *rows], right=(1, 2, 3)), *left_out]
