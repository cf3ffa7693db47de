"""A mixture says how many tokens each training corpus gives. `mix.json` holds one; see docs/mixtures.md."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from fractions import Fraction
from pathlib import Path
from typing import Literal, Self

from tok_assets.errors import UserError, suggestion
from tok_assets.training.reader import Documents, TokenFile, require_one_vocabulary
from tok_assets.training.settings import MixSettings

MIX_VERSION = 1


@dataclass(frozen=True)
class Portion:
    """What one corpus gives to a mixture."""

    share: float  # The shares of a mixture add up to 1.
    tokens: int  # Repeats are included, and so are separators and start tokens.
    corpus_tokens: int

    @property
    def epochs(self) -> float:
        return self.tokens / self.corpus_tokens


@dataclass(frozen=True)
class Mixture:
    corpora: dict[str, Portion]  # In the order of their names.
    left_out: tuple[str, ...]  # The training corpora that have no weight.
    settings: MixSettings

    @property
    def tokens(self) -> int:
        return sum(portion.tokens for portion in self.corpora.values())

    def to_json(self) -> str:
        corpora = {name: asdict(portion) | {"epochs": portion.epochs} for name, portion in self.corpora.items()}
        content = {"format_version": MIX_VERSION, "tokens": self.tokens, "corpora": corpora, "left_out": self.left_out}
        return json.dumps(content | {"settings": asdict(self.settings)}, indent=2) + "\n"

    @classmethod
    def read(cls, path: Path) -> Self:
        remake = "Set [mix] in tok-assets.toml and run `tok-assets build`, which writes it."
        try:
            content = json.loads(path.read_bytes())
            if content["format_version"] > MIX_VERSION:
                raise UserError(f"{path} was written by a later release. Upgrade tok-assets.")
            corpora = {
                name: Portion(float(entry["share"]), int(entry["tokens"]), int(entry["corpus_tokens"]))
                for name, entry in content["corpora"].items()
            }
            if min(portion.corpus_tokens for portion in corpora.values()) < 1:
                raise ValueError
            return cls(corpora, tuple(content["left_out"]), MixSettings(**content["settings"]))
        except OSError as error:
            raise UserError(f"{path}: {error.strerror}. {remake}") from None
        except (ValueError, KeyError, TypeError, AttributeError):
            raise UserError(f"{path} is not a mixture. {remake}") from None

    def open(self, folder: Path, ids: Literal["plain", "adaptive"] = "plain") -> dict[str, TokenFile]:
        """The corpora's files in the build folder `folder`. Files that no longer fit the plan are refused."""
        stage = "adaptive" if ids == "adaptive" else "tokens"
        files = {name: TokenFile(folder / stage / f"{name}.h5") for name in self.corpora}
        for name, file in files.items():
            if (file.split, file.n_tokens) != ("train", self.corpora[name].corpus_tokens):
                raise UserError(
                    f"{file.path} has changed since the mixture was planned: it has {file.n_tokens:,} tokens of "
                    f"{file.split} data, and had {self.corpora[name].corpus_tokens:,} of train data. "
                    "With [mix] set, run `tok-assets refresh` to plan the mixture anew."
                )
        return files


def plan_mixture(corpora: Mapping[str, Documents], settings: MixSettings) -> Mixture:
    """The mixture of `corpora`, which are files or training sides of splits."""
    roles = {name: corpus.file.split for name, corpus in corpora.items()}
    mixture = plan_from_sizes({name: corpus.n_tokens for name, corpus in corpora.items()}, roles, settings)
    require_one_vocabulary([corpora[name].file for name in mixture.corpora])
    return mixture


def plan_from_sizes(n_tokens: Mapping[str, int], roles: Mapping[str, str], settings: MixSettings) -> Mixture:
    """Divide the budget among the training corpora. Without a budget, take the most that repeats no corpus."""
    sizes = {name: n_tokens[name] for name in sorted(roles) if roles[name] == "train"}
    for name, weight in (settings.weights or {}).items():
        if name not in roles:
            raise UserError(f"[mix] weights: there is no corpus `{name}`. {suggestion(name, sizes)}")
        if weight and not sizes.get(name):
            cause = "has no documents" if name in sizes else f"is {roles[name]} data, which is held out"
            raise UserError(f"[mix] weights: `{name}` {cause}. Take it out of the weights.")
    # Exact fractions of the weights as they were written keep 0.1 of 1,000 tokens from becoming 99.
    given = settings.weights or sizes
    weights = {name: Fraction(str(given[name])) for name in sizes if given.get(name)}
    if not weights:
        raise UserError("[mix]: there is no training corpus to mix. Add text to a corpus and run `tok-assets build`.")
    total = sum(weights.values())
    shares = {name: weight / total for name, weight in weights.items()}

    scarcest = min(shares, key=lambda name: sizes[name] / shares[name])
    one_epoch = sizes[scarcest] / shares[scarcest]  # The budget at which the first corpus runs out.
    cap = None if settings.max_epochs is None else Fraction(str(settings.max_epochs))
    budget = settings.budget or int(one_epoch * min(1, cap or 1))
    if cap and budget > one_epoch * cap:
        epochs = math.ceil(100 * budget / one_epoch) / 100
        raise UserError(
            f"[mix]: {budget:,} tokens need {epochs:,g} epochs of `{scarcest}`, which has {sizes[scarcest]:,}, and "
            f"max_epochs is {settings.max_epochs:g}. Lower `tokens` to {int(one_epoch * cap):,} or less, lower "
            "that corpus's weight, or raise `max_epochs`."
        )
    counts = dict(zip(shares, apportion(budget, [*shares.values()]), strict=True))
    if starved := [name for name, count in counts.items() if not count]:
        raise UserError(f"[mix]: `{starved[0]}` would get none of the {budget:,} tokens. Raise its weight or `tokens`.")
    portions = {name: Portion(float(shares[name]), counts[name], sizes[name]) for name in shares}
    return Mixture(portions, tuple(name for name in sizes if name not in shares), settings)


def apportion(total: int, weights: Sequence[Fraction | int]) -> list[int]:
    """Whole numbers in proportion to these weights that add up to `total`. The largest remainders are rounded up."""
    whole = sum(weights)
    exact = [Fraction(total * weight, whole) for weight in weights]
    counts = [int(each) for each in exact]
    for at in sorted(range(len(counts)), key=lambda at: counts[at] - exact[at])[: total - sum(counts)]:
        counts[at] += 1
    return counts
