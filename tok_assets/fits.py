"""The two outputs that give ids their meaning, and that all corpora share: the tokenizer and the rank map.

`fit_*` makes one from today's inputs. `kept_*` hands out the stored one, and never changes it.
"""

import dataclasses

import xxhash

from tok_assets import stages
from tok_assets.arrays import rank_map as rank
from tok_assets.arrays.plan import Plan
from tok_assets.corpus.model import Corpus
from tok_assets.errors import UserError, listing
from tok_assets.hdf5.file import ArrayFile
from tok_assets.run import Outcome, Run
from tok_assets.runtime.fingerprints import all_keys, fingerprint
from tok_assets.runtime.memory import return_freed_memory
from tok_assets.settings import Settings
from tok_assets.store import Fit, Store
from tok_assets.tokenizer.model import Tokenizer

FIT_VERSION = 1  # Raise it when the same settings and inputs would give another tokenizer.


def training_corpora(run: Run) -> list[str]:
    return [name for name, source in run.sources.items() if source.role == "train"]


def tokenizer_corpora(run: Run) -> list[str]:
    """The corpora that the tokenizer is trained on; none if it is loaded."""
    train = run.settings.tokenizer.train
    if train is None:
        return []
    if held_out := [name for name in train.corpora if run.source(name).role != "train"]:
        raise UserError(f"[tokenizer.train] corpora names held-out data: {listing(held_out)}. Take it off the list.")
    return sorted(set(train.corpora)) or training_corpora(run)


def tokenizer_settings(settings: Settings) -> str:
    """A fingerprint in which a tokenizer on disk counts by its name, since the folder above it may move."""
    load = settings.tokenizer.load
    if load and load.startswith(("/", "~")):
        load = settings.resolve(load).name
    return fingerprint(all_keys(dataclasses.replace(settings.tokenizer, load=load), but=("lossy",)))


def tokenizer_inputs(settings: Settings, corpora: list[Corpus]) -> str:
    """A fingerprint of the training text, or of the files that a tokenizer on disk is loaded from."""
    files = []
    if settings.tokenizer.load and (path := settings.resolve(settings.tokenizer.load)).exists():
        folder = path if path.is_dir() else path.parent
        patterns = ("tokenizer*.json", "*vocab.*", "*merges.txt", "encoder.json")
        files = sorted({path, *(file for pattern in patterns for file in folder.glob(pattern))})
    contents = [xxhash.xxh3_128_hexdigest(file.read_bytes()) for file in files if file.is_file()]
    return fingerprint(FIT_VERSION, [corpus.fingerprint for corpus in corpora], contents)


def fit_tokenizer(run: Run) -> Fit:
    def work() -> Fit:
        run.hold()
        corpora = list(run.in_bundles(lambda some: stages.current_corpora(run, some), tokenizer_corpora(run)).values())
        origin = tokenizer_settings(run.settings), tokenizer_inputs(run.settings, corpora)
        fit = run.store.fit()
        if not fit or (fit.settings, fit.inputs) != origin:
            fit = Fit(_train(run, corpora) if run.settings.tokenizer.train else _load(run.settings), *origin)
            return_freed_memory()
        for corpus in corpora:
            stages.save_corpus(run, corpus)  # Waits for the save that went on meanwhile.
        return fit

    return run.once("fit tokenizer", work)


def save_tokenizer(run: Run, fit: Fit) -> Tokenizer:
    def work() -> Tokenizer:
        store = run.store
        if store.fit() != fit:
            if store.tokenizer_path.exists() and store.tokenizer_path.read_bytes() != fit.tokenizer.json:
                kept = store.keep_in_history(store.tokenizer_path)
                run.progress.notice(
                    f'The tokenizer and its ids have changed. To go back, set [tokenizer] load = "{kept}".'
                )
            store.write_fit(fit)
            run.outcomes["tokenizer", None] = Outcome(0.0, 0.0)
        return fit.tokenizer

    return run.once("save tokenizer", work)


def kept_tokenizer(run: Run) -> Tokenizer:
    def work() -> Tokenizer:
        run.hold()
        if never_fitted(run.store, "tokenizer"):
            return save_tokenizer(run, fit_tokenizer(run))
        if fault := tokenizer_fault(run.settings, fit := run.store.fit()):
            raise _needs_build(f"The tokenizer is {fault}")
        assert fit is not None
        return fit.tokenizer

    return run.once("kept tokenizer", work)


def fit_rank_map(run: Run) -> Plan:
    """A fit needs every training corpus, so the others are caught up first, whichever this run is for."""
    tokenizer, settings = kept_tokenizer(run), run.settings.adaptive
    if settings.load:
        if not (path := run.settings.resolve(settings.load)).is_file():
            raise UserError(f"{path}: no such file. Set [adaptive] load to a rank_map.h5, or remove the key.")
        return rank.plan_pinned_rank_map(ArrayFile.open(path), tokenizer.facts, settings)
    counts = stages.catch_up(run, training_corpora(run), tokenizer)
    return rank.plan_rank_map(list(counts.values()), tokenizer.facts, settings)


def kept_rank_map(run: Run) -> ArrayFile:
    def work() -> ArrayFile:
        tokenizer = kept_tokenizer(run)
        if never_fitted(run.store, "rank_map"):
            return stages.save_checked(run, [fit_rank_map(run)])[0]
        if (stored := run.store.arrays("rank_map")) and rank.map_fault(stored):
            run.store.mark_damaged(stored.path)
        if fault := rank_map_fault(run.settings, stored, tokenizer):
            raise _needs_build(f"The rank map is {fault}")
        assert stored is not None
        return stored

    return run.once("kept rank map", work)


def never_fitted(store: Store, asset: str) -> bool:
    """Then there are no ids to keep, and even a refresh may fit it."""
    path, users = (store.tokenizer_path, "tokens") if asset == "tokenizer" else (store.path(asset), "adaptive")
    return not path.exists() and not any(store.root.glob(f"{users}/*.h5"))


def tokenizer_fault(settings: Settings, fit: Fit | None) -> str | None:
    """Why a refresh cannot go on with the stored tokenizer, if it cannot."""
    if fit is None:
        return "missing or damaged"
    return "from other settings" if fit.settings != tokenizer_settings(settings) else None


def rank_map_fault(settings: Settings, stored: ArrayFile | None, tokenizer: Tokenizer) -> str | None:
    if stored is None or rank.map_fault(stored):
        return "missing or damaged"
    if stored.attributes["tokenizer_vocabulary"] != tokenizer.facts.vocabulary:
        return "from another tokenizer"
    pin = settings.resolve(settings.adaptive.load) if settings.adaptive.load else None
    is_other_pin = (
        pin and pin.is_file() and ArrayFile.open(pin).attributes["vocabulary"] != stored.attributes["vocabulary"]
    )
    if is_other_pin or stored.attributes["settings"] != rank.settings_fingerprint(settings.adaptive):
        return "from other settings"
    return None


def _needs_build(problem: str) -> UserError:
    return UserError(f"{problem}, and only a build may change what ids mean. Run `tok-assets build`.")


def _load(settings: Settings) -> Tokenizer:
    from tok_assets.tokenizer.load import load

    return load(settings.tokenizer, settings.root)


def _train(run: Run, corpora: list[Corpus]) -> Tokenizer:
    from tok_assets.tokenizer.train import train

    n_bytes = sum(corpus.n_bytes for corpus in corpora)
    advance = run.progress.expect("Training", n_bytes)
    tokenizer = train(corpora, run.settings.tokenizer, run.pool, run.progress.notice)
    advance(n_bytes)
    return tokenizer
