"""What Dagster shows as green, failed, unsynced or checked agrees with `status` and with a clean build."""

import random

import dagster as dg
import pytest
from inspection import clean_outputs, materialization
from shown import Dagster
from support import BYTES, TRAINED, jsonl, prose

import tok_assets
from tok_assets.cli import run_command
from tok_assets.defs.io_manager import BuildFolderIOManager
from tok_assets.defs.sqlite import kept_connections
from tok_assets.defs.step import Step
from tok_assets.graph.status import status_of

EXPORT = '[export]\nformats = ["text"]\n'


@pytest.fixture
def dagster(project, monkeypatch):
    monkeypatch.chdir(project.root)
    project.write({f"{name}/1.jsonl": jsonl(*prose(12, seed)) for seed, name in enumerate("abc")})
    with kept_connections():
        yield Dagster(project)


def stages(project, fits):
    return [name for name, stage in project.open_run().stages.items() if fits or not stage.is_fit]


@pytest.mark.slow
@pytest.mark.parametrize(("seed", "settings"), [(1, TRAINED + EXPORT), (2, BYTES)])
def test_random_edits_breakages_commands_and_selections(project, dagster, tmp_path_factory, seed, settings):
    generator, done, fresh = random.Random(seed), [], iter(range(100, 1000))
    project.configure(settings).write({"c/valid.jsonl": jsonl(*prose(4, 9))})
    assert run_command(["build"]) == 0

    def some_corpora():
        names = list(project.open_run().sources)
        first = generator.randrange(len(names))
        return names[first : first + generator.choice([1, 1, 2, 9])]

    def broken():
        return sorted(project.corpora.glob("*/broken.jsonl"))

    edits = {
        "add": lambda: project.write({f"{generator.choice('abc')}/{(n := next(fresh))}.jsonl": jsonl(*prose(3, n))}),
        "touch": lambda: (project.corpora / generator.choice("abc") / "1.jsonl").touch(),
        "edit held-out": lambda: project.write({"c/valid.jsonl": jsonl(*prose(4, next(fresh)))}),
        "new corpus": lambda: project.write({f"{generator.choice('ab')}{(n := next(fresh))}.txt": prose(1, n)[0]}),
        "break": lambda: project.write({f"{generator.choice('abc')}/broken.jsonl": "{broken"}),
        "mend": lambda: [path.unlink() for path in broken()],
    }
    runs = {
        "build": lambda: run_command(["build"]),
        "refresh": lambda: run_command(["refresh"]),
        "refresh some": lambda: run_command(["refresh", *some_corpora()[::2]]),
        "materialize all": lambda: dagster.materialize(stages(project, fits=True), *some_corpora()),
        "materialize but the fits": lambda: dagster.materialize(stages(project, fits=False), *some_corpora()),
        "materialize one": lambda: dagster.materialize([generator.choice(stages(project, fits=True))], *some_corpora()),
    }
    for _ in range(7):
        done.append(edit := "mend" if broken() and generator.random() < 0.6 else generator.choice([*edits][:-1]))
        edits[edit]()
        dagster.observe()
        if edit != "mend":  # A run that failed stays failed until the next, though its cause is gone.
            assert dagster.disagreements() == {}, done
        done.append(choice := generator.choice([*runs]) if edit != "mend" else generator.choice(["build", "refresh"]))
        runs[choice]()
        assert dagster.disagreements() == {}, done
        if not dagster.not_green():
            assert project.outputs() == clean_outputs(project, tmp_path_factory.mktemp("clean")), done
    edits["mend"]()
    assert run_command(["build"]) == 0 and dagster.not_green() == {}
    assert project.outputs() == clean_outputs(project, tmp_path_factory.mktemp("clean"))


def test_without_the_io_managers_publishing_no_output_appears(project, dagster, monkeypatch):
    made = []
    monkeypatch.setattr(BuildFolderIOManager, "handle_output", lambda _, context, step: made.extend(step.outputs()))
    monkeypatch.setattr("tok_assets.cli.build.summarize", lambda *_: None)
    project.configure(TRAINED + EXPORT)
    assert run_command(["build"]) == 0 and dagster.materialize(stages(project, fits=True), "a").success
    assert {output.stage.name for output in made if output.is_draft} == set(stages(project, fits=True))
    files = [path for path in project.out.rglob("*") if path.is_file() and "dagster" not in path.parts]
    assert {path.suffix or path.name for path in files} == {".segment", ".lock", ".record"}  # No manifest names these.
    with project.open_run() as run:
        assert {reason for reasons in status_of(run).corpora.values() for reason in reasons.values()} == {"not built"}


@pytest.mark.slow
def test_a_run_that_changes_ids_brings_every_corpus_along(project, dagster, cli):
    cli("build")
    project.write({"a/2.txt": "qzx " * 900})
    assert dagster.materialize(stages(project, fits=True), "a").success
    assert {project.read(f"adaptive/{name}.h5")["vocabulary"] for name in "abc"} == {
        project.read("rank_map.h5")["vocabulary"]
    }
    assert dagster.not_green() == {} and "c: verified" in cli("verify")

    project.configure(TRAINED)
    assert dagster.not_green() == {("tokenizer", ""): "unsynced"}
    assert dagster.materialize(["tokenizer"]).success
    assert dagster.not_green() == {} and "c: verified" in cli("verify")


def test_a_warning_stays_with_its_partition(project, dagster, cli):
    project.configure(on_error="skip").write({"a/2.jsonl": jsonl("fine") + b"{broken\n[3]\n"})
    assert "2 records or files were skipped (2.jsonl:2: broken JSON" in cli("build")
    project.write({"b/2.txt": "more"})
    cli("refresh")
    assert dagster.checks("corpus", "no_skipped_records") == {"a": "FAILED", "b": "SUCCEEDED", "c": "SUCCEEDED"}


def test_observing_shows_an_edit_and_a_new_corpus(project, dagster, cli):
    cli("build")
    project.write({"b/2.txt": "more", "d.txt": "new"})
    dagster.observe()
    missing = {(stage, "d"): "missing" for stage in stages(project, fits=False)}
    assert dagster.not_green() == {("corpus", "b"): "unsynced"} | missing


@pytest.mark.slow
@pytest.mark.parametrize("fits", [False, True])
def test_only_the_broken_corpus_fails_and_a_refresh_clears_it(project, dagster, cli, fits):
    cli("build")
    project.write({"b/2.jsonl": "{broken"})
    assert not dagster.materialize(stages(project, fits), "a", "c").success
    assert {name for _, name in dagster.not_green()} == ({"b", ""} if fits else {"b"})
    assert dagster.checks("tokens", "ids_in_range") == {"a": "SUCCEEDED", "c": "SUCCEEDED"}
    (project.corpora / "b/2.jsonl").unlink()
    cli("refresh")
    assert dagster.not_green() == {}


@pytest.mark.slow
def test_single_and_range_runs_give_one_data_version(project, dagster, cli):
    cli("build")
    assert dagster.materialize(stages(project, fits=False), "b").success
    assert dagster.not_green() == {}
    for name in "abc":
        version = materialization(dagster.instance, "counts", name).tags["dagster/data_version"]
        assert version == project.read(f"counts/{name}.h5")["fingerprint"]


@pytest.mark.slow
def test_a_corpus_that_appears_during_a_range_run_fails_nothing(project, dagster, monkeypatch):
    outputs = Step.outputs

    def with_a_newcomer(step):
        project.write({"b2.txt": "new"})
        dagster.observe()
        return outputs(step)

    monkeypatch.setattr(Step, "outputs", with_a_newcomer)
    assert dagster.materialize(stages(project, fits=True), "a", "c").success
    assert {name for _, name in dagster.not_green()} == {"b2"}


def test_any_run_without_a_fit_has_the_guards_of_a_refresh(project, dagster, cli):
    project.write({"a/2.txt": "tiny"}).build()
    (project.corpora / "a/1.jsonl").unlink()
    assert not dagster.materialize(["corpus", "tokens"], "a").success
    assert len(project.documents("a")) == 13
    assert dagster.materialize(["corpus", "tokenizer"], "a").success
    assert project.documents("a") == ["tiny"]


def test_a_refresh_that_makes_the_first_rank_map_keeps_the_tokenizer(project):
    project.configure(f"{TRAINED}[adaptive]\nenabled = false\n").write({"a.jsonl": jsonl(*prose(30))}).build()
    before = project.outputs()
    assert not project.configure(TRAINED).write({"b.jsonl": jsonl(*prose(30, seed=2))}).refresh().failures
    assert project.outputs().items() >= before.items() and (project.out / "adaptive/b.h5").exists()


def test_nothing_is_fitted_to_an_empty_mount_point(project, dagster):
    project.build()
    before = project.outputs()
    project.corpora.rename(project.root / "away")
    project.corpora.mkdir()
    assert not dagster.materialize(["rank_map"]).success
    assert project.outputs() == before


def test_loading_an_input_makes_nothing(project, dagster):
    @dg.asset
    def size(tokenizer):
        return tokenizer.vocab_size

    job = dg.Definitions.merge(dagster.definitions, dg.Definitions([size])).resolve_implicit_global_asset_job_def()
    with pytest.raises(dg.Failure, match="`tokenizer` is missing"):
        job.execute_in_process(asset_selection=[size.key])
    assert not (project.out / "tokenizer.json").exists()


@pytest.mark.slow
def test_the_commands_from_python(project, dagster, capfd):
    tok_assets.build(project.root / "tok-assets.toml")
    project.write({"a/2.txt": "more", "b/2.txt": "waits", "c/2.jsonl": "{broken"})
    tok_assets.refresh(corpora="a")
    assert [len(project.documents(name)) for name in "abc"] == [13, 12, 12] and "tokens file" in capfd.readouterr().out
    with pytest.raises(tok_assets.UserError, match=r"c/2\.jsonl:1"):
        tok_assets.refresh()
    assert project.documents("b")[-1] == "waits"


@pytest.mark.slow
def test_a_corpus_that_changes_anothers_selection_takes_it_along(project, dagster, cli):
    project.configure(BYTES + '[curate]\nduplicates = "near"\n')
    cli("build")
    for number, assets in enumerate([["corpus"], ["corpus", "curated"], stages(project, fits=False)]):
        project.write({f"a/copy-{number}.txt": prose(12, 1)[number].upper()})
        dagster.observe()
        assert dagster.disagreements() == {}
        assert dagster.materialize(assets, "a").success and dagster.disagreements() == {}
    assert project.documents("b") == prose(12, 1)[3:] and dagster.not_green() == {("rank_map", ""): "unsynced"}
