"""Dataset cards: the `configs:` at the top of a README.md says which files are the data, and with which role."""

import re
from collections.abc import Iterator

import msgspec

from tok_assets.errors import UserError, listing
from tok_assets.sources import names, roles
from tok_assets.sources.listing import File, Listing
from tok_assets.sources.opening import open_file
from tok_assets.sources.settings import Role

_FRONT_MATTER = re.compile(rb"(?:\xef\xbb\xbf)?\s*---[ \t\r]*\n(.*?)\n---", re.DOTALL)
_MOST_BYTES = 8 << 20


class _Split(msgspec.Struct):
    path: str | list[str]
    split: str | int = ""


class _Config(msgspec.Struct):
    config_name: str | int | float | bool = "default"  # YAML reads `no`, for Norwegian, as false.
    default: bool = False
    data_dir: str = "."
    data_files: str | list[str | _Split] = "**"

    def roles_of(self, paths: list[str]) -> Iterator[tuple[str, Role | None]]:
        """Those of the paths that this configuration names, each with the role of its split, if that names one."""
        for entry in [self.data_files] if isinstance(self.data_files, str) else self.data_files:
            split = _Split(entry) if isinstance(entry, str) else entry
            written = [split.path] if isinstance(split.path, str) else split.path
            globs = tuple(f"{self.data_dir.rstrip('/')}/{glob.removeprefix('./')}" for glob in written)
            role = max(roles.roles_named_in(str(split.split)), key=lambda role: (role != "train", role), default=None)
            yield from ((path, role) for path in paths if names.matches(path, globs, anchored=True))


def follow_cards(found: Listing, sides: list[File]) -> dict[str, Role]:
    cards = [file for file in sides if file.path.rpartition("/")[2] == "README.md"]
    return {path: role for card in cards for path, role in _follow_card(found, card).items()}


def _follow_card(found: Listing, card: File) -> dict[str, Role]:
    """Pass over the files in the card's folder that it does not name, and return the roles that it gives."""
    folder = card.path.removesuffix("README.md")
    paths = [file.path.removeprefix(folder) for file in found.files if file.path.startswith(folder)]
    present = [(config, named) for config in _configs(found, card) if (named := [*config.roles_of(paths)])]
    chosen = [(config, named) for config, named in present if config.default]
    chosen = chosen or [(config, named) for config, named in present if config.config_name == "default"] or present
    if not chosen:
        return {}
    if len(chosen) > 1:
        raise UserError(
            f"{found.shown(card.path)} names several versions of the data, which may repeat each other: "
            f"{listing((str(config.config_name) for config, _ in chosen), 5)}. "
            'Choose the files with `include`; include = "*" reads them all.'
        )
    # A file that stands in a training split and in a held-out one is held out.
    data = dict(sorted(chosen[0][1], key=lambda pair: pair[1] not in (None, "train")))
    found.pass_over({folder + path for path in paths if path not in data}, "not named in the dataset card")
    return {folder + path: role for path, role in data.items() if role}


def _configs(found: Listing, card: File) -> list[_Config]:
    with open_file(found.address, card) as stream:
        front = _FRONT_MATTER.match(stream.read(_MOST_BYTES))
    if not front or not re.search(rb"^configs:", front[1], re.MULTILINE):
        return []
    import yaml

    try:
        configs = yaml.load(front[1], getattr(yaml, "CSafeLoader", yaml.SafeLoader))["configs"]
        return [msgspec.convert(each, _Config) for each in configs or [] if not isinstance(each, str)]
    except Exception as error:  # The constructors of YAML's types raise errors of every kind.
        raise UserError(
            f"{found.shown(card.path)}: its `configs:` cannot be read ({' '.join(str(error).split())}). "
            "Repair it, or choose the files with `include`."
        ) from None
