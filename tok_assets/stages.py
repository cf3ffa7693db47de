"""The stages that each corpus goes through: corpus → tokens → counts, and later → adaptive.

Dagster's assets and `catch_up` call the same functions. Each does its work once in a run, and not
at all where the stored output's fingerprint stands.
"""

import time
from collections.abc import Iterable

from tok_assets import checks
from tok_assets.arrays import count, pack, remap
from tok_assets.arrays.file import ArrayFile, Plan
from tok_assets.corpus.build import read_corpus, report_of
from tok_assets.corpus.model import Corpus
from tok_assets.corpus.sources import Source
from tok_assets.errors import UserError
from tok_assets.progress import human_bytes
from tok_assets.run import Outcome, Run
from tok_assets.tokenizer.model import Tokenizer


def read(run: Run, name: str) -> Corpus:
    """The corpus as its source stands today."""

    def work() -> Corpus:
        run.hold()
        source, earlier, started = run.source(name), run.store.corpus(name), time.monotonic()
        if run.keeps_ids and earlier:
            _refuse_lost_source(source, earlier)
        corpus = read_corpus(source, run.store.corpus_folder(name), earlier, run.pool, run.progress)
        if corpus is not earlier:
            kept = {pack.name for pack in earlier.packs()} if earlier else set()
            reused = sum(span.text_bytes for pack in corpus.packs() if pack.name in kept for span in pack.spans)
            run.outcomes["corpus", name] = Outcome(time.monotonic() - started, min(reused / max(corpus.n_bytes, 1), 1))
        return corpus

    return run.once(("read", name), work)


def plan_tokens(run: Run, corpus: Corpus, tokenizer: Tokenizer) -> Plan:
    return pack.plan_tokens(corpus, tokenizer, run.store.arrays("tokens", corpus.name), run.pool, run.progress)


def plan_counts(run: Run, name: str, tokens: ArrayFile) -> Plan:
    return count.plan_counts(name, tokens, run.pool, run.progress)


def plan_adaptive(run: Run, name: str, tokens: ArrayFile, rank_map: ArrayFile) -> Plan:
    return remap.plan_adaptive(name, tokens, rank_map, run.pool, run.progress)


def save_corpus(run: Run, corpus: Corpus) -> Corpus:
    def work() -> Corpus:
        if ("corpus", corpus.name) in run.outcomes:
            run.store.write_corpus(corpus, report_of(run.source(corpus.name), corpus))
        return corpus

    return run.once(("save", "corpus", corpus.name), work)


def save_arrays(run: Run, plan: Plan) -> ArrayFile:
    def work() -> ArrayFile:
        run.hold()
        stored, started = run.store.arrays(plan.asset, plan.name), time.monotonic()
        if stored and stored.fingerprint == plan.fingerprint:
            return stored

        def before_replacing(new: ArrayFile) -> None:
            run.finish_saves(plan.name)
            _keep_earlier_ranks(run, plan, stored, new)

        file, reused_share = run.store.write_arrays(plan, before_replacing)
        run.outcomes[plan.asset, plan.name] = Outcome(time.monotonic() - started, reused_share)
        return file

    return run.once(("save", plan.asset, plan.name, plan.fingerprint), work)


def save_checked(run: Run, plan: Plan) -> ArrayFile:
    """Outside Dagster too, a blocking check keeps an output from what follows."""
    file = save_arrays(run, plan)
    run.finish_saves(plan.name)
    checks.require(run, plan.asset, plan.name)
    return file


def current_corpus(run: Run, name: str) -> Corpus:
    corpus = read(run, name)
    run.save_meanwhile(name, lambda: save_corpus(run, corpus))
    return corpus


def current_tokens(run: Run, name: str, tokenizer: Tokenizer) -> ArrayFile:
    def prepare() -> None:
        """While the corpus is read, a core may be idle; afterwards all would wait for these."""
        checks.local_reference(run, tokenizer)
        pack.prepare_workers(tokenizer, run.pool)

    run.once("prepare", lambda: run.in_background(prepare))
    return save_checked(run, plan_tokens(run, current_corpus(run, name), tokenizer))


def catch_up(
    run: Run, names: Iterable[str], tokenizer: Tokenizer, rank_map: ArrayFile | None = None
) -> dict[str, ArrayFile]:
    """Bring corpora up to date through `counts`, and with a rank map through `adaptive`. Returns their counts."""

    def work(name: str) -> ArrayFile:
        tokens = current_tokens(run, name, tokenizer)
        counts = save_checked(run, plan_counts(run, name, tokens))
        if rank_map:
            save_checked(run, plan_adaptive(run, name, tokens, rank_map))
        return counts

    return run.each(work, names)


def _refuse_lost_source(source: Source, earlier: Corpus) -> None:
    """A half-mounted disk looks like a corpus that shrank."""
    before = earlier.manifest.source_bytes
    if 2 * source.n_bytes < before:
        loss = source.error or f"Its source has shrunk from {human_bytes(before)} to {human_bytes(source.n_bytes)}."
        raise UserError(
            f"The corpus `{source.name}` is kept as it was. {loss} If the change is meant, run `tok-assets build`."
        )


def _keep_earlier_ranks(run: Run, plan: Plan, earlier: ArrayFile | None, new: ArrayFile) -> None:
    if plan.asset != "rank_map" or not (path := run.store.path(plan.asset)).exists():
        return
    if not earlier or earlier.attributes["vocabulary"] != new.attributes["vocabulary"]:
        kept = run.store.keep_in_history(path)
        changed = f'The adaptive ids have changed. To go back, set [adaptive] load = "{kept}".'
        run.progress.notice(changed if earlier else f"The damaged rank map is now {kept}; adaptive ids may change.")
