"""`[mix]` in a project: through the command, Dagster's own command, builds and refreshes."""

import json
import os
import re
from collections import Counter

import dagster as dg
import numpy as np
import pytest
from support import BYTES, SEPARATOR, jsonl

import tok_assets
from tok_assets.graph.status import status_of

MIX = '[mix]\nweights = { a = 0.75, b = 0.25 }\ntokens = "4k"\nmax_epochs = 2\n'


def corpus(letter, n_docs):
    """Documents of ten tokens."""
    return jsonl(*(f"{letter}{number:08}" for number in range(n_docs)))


@pytest.fixture
def mixed(project):
    files = {"a/train.jsonl": corpus("a", 200), "a/val.jsonl": corpus("v", 9), "b.jsonl": corpus("b", 400)}
    return project.configure(BYTES + MIX).write(files | {"c.jsonl": corpus("c", 5)})


def epochs(project):
    return {name: row["epochs"] for name, row in json.loads((project.out / "mix.json").read_text())["corpora"].items()}


def why_stale(project):
    with project.open_run() as run:
        return status_of(run).shared["mix"]


def test_the_command_shows_the_mixture_and_the_loader_and_exports_follow_it(mixed):
    said = mixed.configure(f'{BYTES}{MIX}[export]\nformats = ["megatron"]').command("build").stdout
    assert "Mixture of 4,000 tokens: data/build/mix.json" in said
    assert re.search(r"\na +75.0% +3,000 +1.5\nb +25.0% +1,000 +0.25\nNot in the mixture: c\.\n", said)
    for ids in "plain", "adaptive":
        loader = tok_assets.Loader(mixed.out / "mix.json", 10, 1000, packing="whole", ids=ids)
        ((inputs, _),) = loader
        assert Counter(loader.sources[0].file.decode(inputs[:, 1])) == {"a": 300, "b": 100}
    exported = np.fromfile(mixed.out / "exports/megatron/train.bin", np.uint16).reshape(-1, 10)
    assert Counter(map(chr, exported[:, 0])) == {"a": 300, "b": 100} and (exported[:, -1] == SEPARATOR).all()

    said = mixed.write({"a/train.jsonl": corpus("a", 100)}).command("refresh", code=1).said
    assert said.count("need 3 epochs of `a`") == 1
    with pytest.raises(tok_assets.UserError, match="has changed since the mixture was planned"):
        tok_assets.Loader(mixed.out / "mix.json", 10, 1)


def test_dagster_materializes_it_and_shows_each_corpus(mixed, tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    (home / "dagster.yaml").write_text("telemetry:\n  enabled: false\n")
    mixed.configure(f'{BYTES}{MIX}[export]\nformats = ["megatron"]').build()
    mixed.configure(f'{BYTES}{MIX.replace("4k", "2k")}[export]\nformats = ["megatron"]')
    command = "asset", "materialize", "-m", "tok_assets.definitions", "--select", "mix"
    mixed.command(*command, program="dagster", env=os.environ | {"DAGSTER_HOME": str(home)})
    assert epochs(mixed) == {"a": 0.75, "b": 0.125}
    with dg.DagsterInstance.from_config(str(home)) as instance:
        facts = instance.get_latest_materialization_event(dg.AssetKey("mix")).asset_materialization.metadata
    assert facts["tokens"].value == 2000 and re.search(r"a +75.0% +1,500 +0.75\n", facts["corpora"].value)
    graph = tok_assets.dagster_definitions(mixed.root / "tok-assets.toml").resolve_asset_graph()
    assert graph.get(dg.AssetKey("export_megatron")).parent_keys == {dg.AssetKey("tokens"), dg.AssetKey("mix")}


def test_a_refresh_plans_anew_when_the_tokens_or_the_settings_change(mixed):
    mixed.build()
    assert why_stale(mixed.write({"c.jsonl": corpus("c", 6)})) is None
    assert why_stale(mixed.write({"a/train.jsonl": corpus("a", 300)})) == "`tokens` is stale"
    mixed.refresh()
    assert (why_stale(mixed), epochs(mixed)) == (None, {"a": 1, "b": 0.25})
    assert why_stale(mixed.configure(BYTES + MIX.replace('"4k"', "4e3"))) is None
    assert "[mix] as they are now" in why_stale(mixed.configure(BYTES + "[mix]\nmax_epochs = 1"))
    (mixed.out / "mix.json").write_text('{"format_version": 1, "corpora": {}, "left_out": [], "settings": {}}')
    assert why_stale(mixed) == "damaged"
    mixed.refresh()
    assert epochs(mixed) == {"a": 1, "b": 1, "c": 1}


def test_a_corpus_whose_source_is_gone_stays_until_a_build(mixed):
    mixed.build()
    (mixed.corpora / "b.jsonl").unlink()
    assert not mixed.write({"a/train.jsonl": corpus("a", 300)}).refresh().failures
    assert epochs(mixed) == {"a": 1, "b": 0.25}
    with pytest.raises(tok_assets.UserError, match="there is no corpus `b`"):
        mixed.build()


def test_a_weighted_corpus_that_failed_is_named(mixed):
    mixed.build()
    mixed.write({"d.jsonl": "{broken"}).configure(BYTES + "[mix]\nweights = { a = 1, d = 1 }")
    assert "`d` has no tokens yet" in str(mixed.refresh().failures[""])


def test_without_the_table_there_is_no_mixture(mixed):
    assert "mix" not in mixed.configure().build().stages
    assert not (mixed.out / "mix.json").exists()
