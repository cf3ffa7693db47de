"""Damage is found, named and repaired, and never spreads."""

import shutil

import h5py
import pytest
from support import Project, flip, jsonl, prose, zipped

from tok_assets.errors import Damaged, UserError
from tok_assets.graph.verify import verify

TEXTS = prose(60)


@pytest.fixture
def built(project, shrink):
    shrink(1024)
    project.write({"a.jsonl": jsonl(*TEXTS)}).build()
    return project


def check(project):
    with project.open_run() as run:
        verify(run, "a")
        return run.stored("corpus", "a").n_docs


def faults(project, is_blocking=False):
    """What the checks find in the stored outputs, by check."""
    with project.open_run() as run:
        names = {stage: "a" if stage.is_partitioned else "" for stage in run.stages.values()}
        checks = [(check, stage, name) for stage, name in names.items() for check in stage.checks]
        found = {
            check.name: check.find_fault(run, name, run.stored(stage.name, name))
            for check, stage, name in checks
            if check.is_blocking == is_blocking
        }
    return {name: fault for name, fault in found.items() if fault}


@pytest.mark.parametrize("asset", ["tokens", "adaptive"])
@pytest.mark.parametrize("dataset", ["tokens", "docs", "hashes"])
def test_verify_names_the_document_of_one_flipped_value(built, asset, dataset):
    good = built.outputs()
    flip(built, f"{asset}/a.h5", dataset, built.read("tokens/a.h5")["docs"][41] + 9 if dataset == "tokens" else 41)
    with pytest.raises(Damaged, match=rf"{asset}/a.h5 has wrong `{dataset}` in document 41 \(a.jsonl:42\)"):
        check(built)
    built.build()
    assert check(built) == 60 and built.outputs() == good


@pytest.mark.parametrize(
    ("path", "dataset"),
    [
        ("counts/a.h5", "counts"),
        ("rank_map.h5", "map"),
        ("rank_map.h5", "cutoffs"),
        ("adaptive/a.h5", "inverse"),
        ("tokens/a.h5", "tokenizer"),
        *(("tokens/a.h5", f"parts {column}") for column in range(5)),
    ],
)
def test_other_damage_is_found_and_repaired(built, path, dataset):
    good, (dataset, _, at) = built.outputs(), dataset.partition(" ")
    flip(built, path, dataset, int(at or 0))
    with pytest.raises(UserError, match=r"tok-assets build"):
        check(built)
    built.build()
    assert check(built) == 60 and built.outputs() == good


@pytest.mark.parametrize(
    "path", ["corpus/a", "tokenizer.json", "tokens/a.h5", "counts/a.h5", "rank_map.h5", "adaptive/a.h5"]
)
@pytest.mark.parametrize("how", ["deleted", "cut"])
def test_a_build_repairs_a_lost_output(built, path, how):
    good, target = built.outputs(), built.out / path
    if how == "deleted":
        shutil.rmtree(target) if target.is_dir() else target.unlink()
    else:
        target = target / "manifest" if target.is_dir() else target
        target.write_bytes(target.read_bytes()[:-100])
    built.build()
    assert check(built) == 60 and built.outputs() == good


def test_a_damaged_part_is_not_reused(built):
    flip(built, "tokens/a.h5", "tokens", 500)
    built.write({"a.jsonl": jsonl(*TEXTS, "more")}).refresh()
    assert built.documents("a") == [*TEXTS, "more"]


@pytest.mark.slow
def test_one_command_repairs_a_damaged_corpus_under_damaged_tokens(project):
    project.write({"a.jsonl": jsonl(*TEXTS)}).build()
    (pack,) = project.out.glob("corpus/a/*.segment")
    pack.write_bytes(pack.read_bytes().replace(b"0.7 ", b"0.8 "))
    flip(project, "tokens/a.h5", "tokens", 500)
    said = project.command("verify", code=1).said
    assert "corpus/a was damaged" in said
    assert "Making it anew" not in project.command("build").said
    assert "document 2 (a.jsonl:3)" in project.command("verify", code=1).said
    (pack,) = project.out.glob("corpus/a/*.segment")
    pack.write_bytes(pack.read_bytes().replace(b"0.7 ", b"0.8 "))
    assert "Making it anew" in project.command("build").said
    assert project.documents("a") == TEXTS and check(project) == 60


def test_packs_that_a_power_cut_emptied_are_all_found_by_one_run(project, shrink):
    shrink()
    project.write({"a.jsonl": jsonl(*TEXTS)}).build()
    packs = list(project.out.glob("corpus/a/*.segment"))
    assert len(packs) > 5
    for pack in packs:
        pack.write_bytes(b"")
    (project.out / "tokens/a.h5").unlink()
    with pytest.raises(Damaged):
        project.build()
    project.build()
    assert project.documents("a") == TEXTS


def test_verify_tells_a_changed_source_from_damage(built):
    built.write({"a.jsonl": jsonl(*TEXTS[:7], "other", *TEXTS[8:])})
    with pytest.raises(UserError, match=r"out of date, from document 7 \(a.jsonl:8\) on"):
        check(built)
    assert built.refresh().outcomes["tokens", "a"].reused_share > 0.5


@pytest.mark.parametrize(
    ("name", "path", "dataset", "at", "value"),
    [
        ("separators_in_place", "tokens/a.h5", "docs", 5, 1),
        ("ids_in_range", "tokens/a.h5", "tokens", 5, 300),
        ("sample_matches_reference", "tokens/a.h5", "tokens", 5, 1),
        ("counts_sum_to_length", "counts/a.h5", "counts", 5, 1),
        ("map_is_ordered_permutation", "rank_map.h5", "inverse", 5, 1),
    ],
)
def test_each_blocking_check_can_fail(tmp_path, name, path, dataset, at, value):
    project = Project(tmp_path).write({"a.jsonl": jsonl(*TEXTS)})
    project.build()
    assert not faults(project, is_blocking=True)
    with h5py.File(project.out / path, "r+") as file:
        file[dataset][at] = value
    assert name in faults(project, is_blocking=True)


def test_warnings_name_drift_repeats_and_skips(project):
    def warnings(_):
        return set(faults(project))

    project.configure('[tokenizer]\nload = "bytes.json"\n[adaptive]\ncutoffs = [20]', on_error="skip")
    assert not warnings(project.write({"a.jsonl": jsonl(*TEXTS)}).build())
    project.write({"a.jsonl": jsonl(*TEXTS, *["雨が降る" * 50] * 60) + b"{broken\n"})
    assert warnings(project.refresh()) == {"no_skipped_records", "few_repeated_documents", "rank_map_has_not_drifted"}


def test_many_unknown_tokens_are_a_warning(project):
    (project.root / "vocab.txt").write_text("[UNK]\n[CLS]\n[SEP]\nrain\n")
    project.configure('[tokenizer]\nload = "vocab.txt"')
    project.write({"a.txt": "rain"}).build()
    assert not faults(project)
    project.write({"a.txt": "rain snow"}).build()
    assert "25% of the tokens" in faults(project)["few_unknown_tokens"]


def test_a_zip_whose_index_is_lost_is_not_taken_for_empty(project):
    archive = bytearray(zipped({"a.txt": "text"}))
    archive[-10:-6] = bytes(4)  # The size of the index.
    with pytest.raises(UserError, match="its index lists none"):
        project.write({"a.zip": bytes(archive)}).build()
