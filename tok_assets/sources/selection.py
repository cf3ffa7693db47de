"""Find the data among a source's files: pass over what lies beside records, and refuse what would be read twice."""

from tok_assets.errors import UserError
from tok_assets.sources import cards, names
from tok_assets.sources.listing import File, Listing, joined, without_password
from tok_assets.sources.settings import ReadSettings, Role


def select_data(listing: Listing, read: ReadSettings) -> tuple[list[File], dict[str, Role]]:
    """Narrow a listing to its data. Returns the side files that remain, and the roles that cards give to paths."""
    sides = [file for file in listing.files if names.is_side_file(file.path)]
    stated: dict[str, Role] = {}
    if read.format or not names.are_all_text(file.path for file in listing.files):
        if _pass_over_side_files(listing, sides, read):
            sides, stated = [], {} if read.include else cards.follow_cards(listing, sides)
        _refuse_unpacked_copies(listing)
        _refuse_converted_copies(listing, read)
    return sides, stated


def _pass_over_side_files(listing: Listing, sides: list[File], read: ReadSettings) -> bool:
    """If the rest of the listing is mostly records, pass over its side files and scripts, and return true."""
    scripts = [file for file in listing.files if names.is_script(file.path)]
    beside = {file.path for file in (sides + scripts if len(scripts) <= names.MOST_SCRIPTS else sides)}
    rest = (file for file in listing.files if file.path not in beside)
    if sum(file.size if names.is_records(file.path, read) else -file.size for file in rest) <= 0:
        return False
    listing.pass_over(beside, "side file")
    return True


def _refuse_unpacked_copies(listing: Listing) -> None:
    unpacked = {name: file.path for file in listing.files if (name := names.unpacked_name(file.path)) != file.path}
    for file in listing.files if unpacked else ():
        path = file.path
        while path:
            if path in unpacked:
                raise unpacked_copy_error(listing.address, unpacked[path], path)
            path = path.rpartition("/")[0]
        inner, codec = names.unwrap(file.path)
        twin = unpacked.get(names.unpacked_name(file.path), file.path)
        if twin != file.path and names.unwrap(twin)[0] == inner:  # a.tar beside a.tar.gz, or a.txt.gz beside a.txt.xz.
            raise unpacked_copy_error(listing.address, *((file.path, twin) if codec else (twin, file.path)))


def _refuse_converted_copies(listing: Listing, read: ReadSettings) -> None:
    """Datasets often come in several formats, as `train.csv` beside `train.jsonl`."""
    first_of: dict[str, str] = {}
    for file in () if read.format else listing.files:
        stem, _, ending = names.unwrap(file.path)[0].rpartition(".")
        if ending.lower() in names.RECORD_FORMATS and (first := first_of.setdefault(stem, file.path)) != file.path:
            raise UserError(
                f"{listing.shown(first)} stands beside {file.path}, which is likely the same data in another format. "
                "`exclude` one of them, or rename one if they differ."
            )


def unpacked_copy_error(address: str, archive: str, copy: str) -> UserError:
    return UserError(
        f"{without_password(joined(address, archive))} stands beside its unpacked copy {copy}, "
        "so each document would be read twice. Remove one of them, or `exclude` it."
    )
