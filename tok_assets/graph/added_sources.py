"""The corpora that were given with --source. The build folder remembers them, for every way in."""

import dataclasses
from collections.abc import Collection, Mapping

from tok_assets.graph.store import Store
from tok_assets.settings import Settings
from tok_assets.sources.discovery import Source, corpora_folder_entries, corpus_name, discover
from tok_assets.sources.listing import without_password
from tok_assets.sources.settings import CorpusSettings


def remembered(store: Store) -> dict[str, str]:
    return store.state("sources", dict[str, str]) or {}


def remember(store: Store, name: str, location: str) -> None:
    """A password is not stored, so a URL that needs one has to be given again."""
    if (known := remembered(store)).get(name) != without_password(location):
        store.write_state("sources", known | {name: without_password(location)})


def forget(store: Store, names: Collection[str]) -> None:
    if (known := remembered(store)).keys() & names:
        store.write_state("sources", {name: location for name, location in known.items() if name not in names})


def update_remembered(
    settings: Settings, store: Store, added: Mapping[str, str], sources: Mapping[str, Source]
) -> None:
    """Store each corpus's new location now. If its files are unchanged, no stage publishes it and stores that."""
    usable = {name for name, source in sources.items() if not source.error}
    if earlier := remembered(store):
        forget(store, (earlier.keys() & _own_names(settings)) - added.keys() - (sources.keys() - usable))
    for name in usable.intersection(store.names()) if added else ():
        for given in added.keys() & {name, name.rpartition(".")[0]}:
            remember(store, given, added[given])


def _own_names(settings: Settings) -> set[str]:
    """The corpora that the settings or the corpora folder have."""
    names = {corpus_name(entry.name, is_folder=entry.is_dir()) for entry in corpora_folder_entries(settings.sources)[0]}
    return names | {name for name, table in settings.corpus.items() if table.source}


def list_sources(settings: Settings, store: Store, added: Mapping[str, str]) -> dict[str, Source]:
    """Every corpus. A remembered one gives way to a corpus of its name in the settings or the corpora folder."""
    own, earlier = settings.sources, remembered(store)
    taken = _own_names(settings).union(added) if earlier else set()
    earlier = {name: location for name, location in earlier.items() if name not in taken}
    usable = {name: location for name, location in earlier.items() if "***" not in location}
    tables = {
        name: dataclasses.replace(own.corpus.get(name) or CorpusSettings(**vars(own.read)), source=location)
        for name, location in (usable | dict(added)).items()
    }
    sources = discover(dataclasses.replace(own, corpus=own.corpus | tables))
    for name in earlier.keys() - usable.keys():
        sources[name] = Source(name, own.read, error=f"The secret in {earlier[name]} is not stored.")
    for name in earlier:
        if name in sources and sources[name].error:
            advice = f"It was given with --source: give it again, or run `tok-assets clean {name}` to drop it."
            sources[name] = dataclasses.replace(sources[name], error=f"{sources[name].error} {advice}")
    return dict(sorted(sources.items()))
