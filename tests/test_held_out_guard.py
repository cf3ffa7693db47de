"""Only a build turns held-out data into training data, and it says so."""

import pytest
from support import BYTES, MARK, jsonl, prose

import tok_assets
from tok_assets.graph.clean import clean

TRAIN, VALID = prose(6, seed=1), prose(5, seed=2)


@pytest.fixture
def wiki(project):
    project.configure(f'{BYTES}[export]\nformats = ["text"]\n')
    project.write({"wiki/train.jsonl": jsonl(*TRAIN), "wiki/valid.jsonl": jsonl(*VALID)}).build()
    return project


def trained_on(project):
    return (project.out / "exports/text/train.txt").read_text().split(f"{MARK}\n")[:-1]


def rename(project, old, new):
    (project.corpora / old).rename(project.corpora / new)


def merge(project):
    project.write({"wiki/train.jsonl": jsonl(*TRAIN, *VALID)})
    (project.corpora / "wiki/valid.jsonl").unlink()


def test_larger_shards_leave_the_validation_data_held_out(wiki):
    assert not wiki.write({"wiki/00.jsonl": jsonl(*prose(50, seed=3))}).refresh().failures
    assert wiki.documents("wiki.validation") == VALID and not set(VALID) & set(trained_on(wiki))


@pytest.mark.parametrize(
    ("change", "n_moved"),
    [
        (lambda wiki: rename(wiki, "wiki/train.jsonl", "wiki/train.jsonl.part"), 5),
        (lambda wiki: rename(wiki, "wiki/valid.jsonl", "wiki/train-2.jsonl"), 5),
        (lambda wiki: rename(wiki, "wiki/valid.jsonl", "other.jsonl"), 5),
        (lambda wiki: wiki.configure(f'{BYTES}[export]\nformats = ["text"]\n', held_out=False), 5),
        (
            lambda wiki: wiki.write(
                {"wiki/train.jsonl": jsonl(*TRAIN, VALID[0]), "wiki/valid.jsonl": jsonl(*VALID[1:])}
            ),
            1,
        ),
        (merge, 5),
    ],
)
def test_a_refresh_refuses_and_a_build_says_so(wiki, change, n_moved):
    change(wiki)
    moved = f"{n_moved} documents that `wiki.validation` held out are now training data"
    for _ in range(2):  # The first refusal must not use up the evidence.
        failures = wiki.refresh().failures
        assert failures and all(moved in str(error) for error in failures.values())
        assert trained_on(wiki) == TRAIN and wiki.documents("wiki.validation") == VALID
    assert any(moved in notice for notice in wiki.build().notices)
    assert VALID[0] in trained_on(wiki) and not wiki.refresh().failures


def shorten(project):
    assert not project.write({"wiki/valid.jsonl": jsonl(*VALID[1:])}).refresh().failures


def shorten_beside_a_broken_file(project):
    project.write({"wiki/train.jsonl": jsonl(*TRAIN, VALID[0]) + b"{", "wiki/valid.jsonl": jsonl(*VALID[1:])})
    assert [*project.refresh().failures] == ["wiki"]


def remove_and_clean(project):
    (project.corpora / "wiki/valid.jsonl").unlink()
    with project.open_run() as run:
        assert clean(run, []) == (["wiki.validation"], [])


@pytest.mark.parametrize("take_away", [shorten, shorten_beside_a_broken_file, remove_and_clean])
def test_a_move_in_two_steps_needs_a_build_too(wiki, take_away):
    take_away(wiki)
    moved = "1 documents that `wiki.validation` held out are now training data"
    assert moved in str(wiki.write({"wiki/train.jsonl": jsonl(*TRAIN, VALID[0])}).refresh().failures["wiki"])
    assert trained_on(wiki) == TRAIN
    assert any(moved in notice for notice in wiki.build().notices)
    assert not wiki.write({"more.jsonl": jsonl(VALID[0])}).refresh().failures


def test_a_build_says_so_though_an_unchanged_corpus_is_published_first(wiki):
    wiki.write({"a.txt": "unchanged"}).build()
    merge(wiki)
    notices = []
    with wiki.open_run() as run:
        run.progress.on_notice.append(notices.append)
        run.hold()
        run.select(list(run.stages), run.sources)
        for name in ("a", "wiki"):
            run.publish(run.output("corpus", name))
    assert any("5 documents that `wiki.validation` held out" in notice for notice in notices)


def test_a_corpus_beside_its_training_file_keeps_its_role(project):
    project.write({"train.jsonl": jsonl(*TRAIN), "valid.jsonl": jsonl(*VALID)}).build()
    rename(project, "train.jsonl", "train.jsonl.part")
    assert [*project.refresh().failures] == ["valid"]
    assert project.read("tokens/valid.h5")["split"] == "validation"


def test_held_out_data_can_change_without_a_build(wiki):
    assert (
        not wiki.write({"wiki/valid.jsonl": jsonl(*VALID[1:]), "wiki/train.jsonl": jsonl(*TRAIN, "x")})
        .refresh()
        .failures
    )
    assert wiki.documents("wiki.validation") == VALID[1:]


def test_after_a_merge_nothing_validates_on_the_old_file(wiki):
    merge(wiki)
    wiki.build()
    train, validation = tok_assets.open(wiki.out / "tokens/wiki.h5").hold_out(0.3, by="tail")
    assert validation.file.path == train.file.path and len(train) < len(TRAIN + VALID)
    wiki.command("export", "text", "wiki", "--out", "out")
    assert not (wiki.root / "out/val.txt").exists() and not (wiki.out / "exports/text/val.txt").exists()
    (kept,) = wiki.out.glob("history/wiki.validation-*.h5")
    assert [tok_assets.open(kept).text(at) for at in range(len(VALID))] == VALID
