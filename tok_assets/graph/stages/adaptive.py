"""The `adaptive` stage."""

from tok_assets.arrays.adaptive import adaptive_fingerprint, write_adaptive
from tok_assets.arrays.rank_map import ids_by_rank, total_counts
from tok_assets.graph.run import Run
from tok_assets.graph.stage import Check
from tok_assets.graph.stages.tokens import TokenFileStage
from tok_assets.hdf5.file import ArrayFile
from tok_assets.settings import Settings

MAX_HEAD_LOSS = 0.05


def rank_map_has_not_drifted(run: Run, name: str, file: ArrayFile) -> str | None:
    """The head cluster covers nearly as many of today's training tokens as it would after a refit."""

    def measure() -> str | None:
        rank_map, files = run.input("rank_map"), (run.latest("counts", each) for each in run.training_corpora)
        vocabulary = rank_map.attributes["tokenizer_vocabulary"]
        usable = (each for each in files if each and each.attributes["vocabulary"] == vocabulary)
        counts = total_counts(usable, rank_map.attributes["vocab_size"])
        n_head, total = int(next(iter(rank_map["cutoffs"]), len(counts))), max(counts.sum(), 1)
        kept, best = (counts[ids[:n_head]].sum() / total for ids in (rank_map["inverse"], ids_by_rank(counts)))
        drift = f"the head cluster covers {kept:.0%} of today's tokens; after a build it would cover {best:.0%}"
        return drift if best - kept > MAX_HEAD_LOSS else None

    return run.once("drift", measure)


class AdaptiveStage(TokenFileStage):
    """The packed arrays with each id replaced by its rank, for an adaptive softmax."""

    name = "adaptive"
    inputs = ("tokens", "rank_map")
    checks = (Check(rank_map_has_not_drifted),)

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.is_enabled = settings.adaptive.enabled

    def fingerprint(self, run: Run, name: str) -> str:
        return adaptive_fingerprint(run.input("tokens", name).fingerprint, run.input("rank_map"))

    def work(self, run: Run, name: str) -> tuple[ArrayFile, float]:
        tokens, rank_map = run.input("tokens", name), run.input("rank_map")
        return write_adaptive(tokens, rank_map, run.store.scratch, run.pool, run.progress), 0.0
