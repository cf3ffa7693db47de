"""The mask on its way to a trainer: the Loader, `dataset`, and the exports."""

import numpy as np
import pyarrow.parquet as pq
import pytest
from chats import START, TAGGED, pairs, with_chat
from support import SEPARATOR, Project, jsonl

import tok_assets
from tok_assets import UserError
from tok_assets.exports import split
from tok_assets.exports.formats import FORMATS
from tok_assets.exports.run import export
from tok_assets.exports.settings import ExportOptions

TEXTS = [f"text {n}" + "." * n for n in range(20)]


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """Text has a start token here, and the template writes none."""
    more = 'bos = "<|im_start|>"\n[mix]\nweights = { chat = 1, text = 1 }\n[corpus.whole]\ntrain_on = "all"'
    project = with_chat(Project(tmp_path_factory.mktemp("chat")), TAGGED, more)
    project.write({"chat.jsonl": pairs(40), "whole.jsonl": pairs(5), "text.jsonl": jsonl(*TEXTS)}).build()
    return project


def expected(project, name="chat"):
    """Each document's ids and labels, as a trainer must get them."""
    if name == "text":
        return [((START, *text.encode(), SEPARATOR), (-100, *text.encode(), SEPARATOR)) for text in TEXTS]
    documents = []
    for ids in project.ids(name):
        first = bytes(ids).index(b"a:") + 2 if name == "chat" else 1
        documents.append((tuple(ids), (-100,) * first + tuple(ids[first:])))
    return documents


def documents_in(batch):
    ids, labels = (np.split(batch[key].ravel(), batch["cu_seqlens"][1:-1]) for key in ("input_ids", "labels"))
    pieces = [(tuple(some.tolist()), tuple(own.tolist())) for some, own in zip(ids, labels, strict=True)]
    assert all({*labels} == {-100} for ids, labels in pieces if ids[0] == SEPARATOR)
    return [piece for piece in pieces if piece[0][0] != SEPARATOR]  # The others are padding.


def test_dict_rows_hold_whole_conversations_and_their_labels(built):
    path, longest = built.out / "tokens/chat.h5", max(map(len, built.ids("chat")))
    for length in longest, 100:
        found = [each for batch in tok_assets.Loader(path, length, 3, as_dict=True) for each in documents_in(batch)]
        assert sorted(found) == sorted(expected(built))
    rows = tok_assets.dataset(path, 100)
    n_learned = sum(label != -100 for _, labels in expected(built) for label in labels)
    assert sum((rows[at]["labels"] != -100).sum() for at in range(len(rows))) == n_learned


@pytest.mark.parametrize("options", [{}, {"packing": "stream"}, {"overlong": "split"}])
@pytest.mark.parametrize("as_dict", [False, True])
def test_every_kind_of_row_learns_only_the_answers(built, options, as_dict):
    length, learned = 13 if options else 64, []
    for batch in tok_assets.Loader(built.out / "tokens/chat.h5", length, 2, as_dict=as_dict, **options):
        ids, targets = (batch["input_ids"], batch["labels"]) if as_dict else batch
        following = (ids, targets) if as_dict else (ids[:, 1:], targets[:, :-1])
        assert ((following[1] == following[0]) | (following[1] == -100)).all()
        learned += targets[targets != -100].tolist()
    wanted = [label for _, labels in expected(built) for label in labels if label != -100]
    assert not {*b"u:q?", SEPARATOR} & {*learned} and 0.85 * len(wanted) < len(learned) <= len(wanted)
    if not as_dict and options.get("packing") is None:
        assert sorted(learned) == sorted(wanted)


def test_windows_and_splits_keep_the_mask(built):
    file = tok_assets.open(built.out / "tokens/chat.h5")
    assert (file.windows(9)[2].targets != -100).tolist() == file.mask[19:28].astype(bool).tolist()
    for side in file.hold_out(0.21, by="tail"):
        found = [each for batch in tok_assets.Loader(side, 64, 1, as_dict=True) for each in documents_in(batch)]
        assert len(found) == len(side) and {*found} < {*expected(built)}


def test_overlong_conversations_are_counted_until_the_caller_decides(built):
    path, n_long = built.out / "tokens/chat.h5", sum(len(ids) > 20 for ids in built.ids("chat"))
    with pytest.raises(UserError, match=f"{n_long} of 40 conversations are longer than a row of 20"):
        tok_assets.Loader(path, 20, 1)
    loader = tok_assets.Loader(path, 20, 1, overlong="drop", as_dict=True)
    assert sum(len(documents_in(batch)) for batch in loader) == 40 - n_long


def test_a_mixture_of_text_and_conversations(built):
    found = {
        each for batch in tok_assets.Loader(built.out / "mix.json", 64, 4, as_dict=True) for each in documents_in(batch)
    }
    assert found & {*expected(built)} and found & {*expected(built, "text")}
    assert found <= {*expected(built), *expected(built, "text")}


@pytest.mark.parametrize("options", [{}, {"shuffle": "yes"}, {"shuffle": "yes", "packing": "whole", "max_seq_len": 64}])
def test_parquet_carries_the_mask(built, tmp_path, options, monkeypatch):
    monkeypatch.setattr(split, "LEAST_RUNS", 2)  # Documents are then shuffled in memory too.
    names = "chat", "text", "whole"
    export("parquet", [built.out / f"tokens/{name}.h5" for name in names], tmp_path, ExportOptions(**options))
    found = []
    for row in pq.read_table(tmp_path / "train.parquet").to_pylist():
        cuts = np.cumsum(row.get("seq_lengths", [0]))[:-1]
        found += zip(
            *([tuple(some.tolist()) for some in np.split(row[key], cuts)] for key in ("input_ids", "labels")),
            strict=True,
        )
    assert sorted(found) == sorted(each for name in names for each in expected(built, name))


def test_parquet_cuts_no_conversation(built, tmp_path):
    paths = [built.out / "tokens/chat.h5"]
    with pytest.raises(UserError, match="of 40 conversations are longer than a row of 20"):
        export("parquet", paths, tmp_path, ExportOptions(packing="whole", max_seq_len=20))
    export("parquet", paths, tmp_path, ExportOptions(max_tokens=100))
    rows = pq.read_table(tmp_path / "train.parquet").to_pylist()
    assert rows and {(tuple(row["input_ids"]), tuple(row["labels"])) for row in rows} < {*expected(built)}


@pytest.mark.parametrize("format", sorted(FORMATS.keys() - {"parquet"}))
def test_other_formats_refuse_a_mask_and_take_conversations_that_are_learned_whole(built, tmp_path, format):
    text, chat, whole = (built.out / f"tokens/{name}.h5" for name in ("text", "chat", "whole"))
    with pytest.raises(UserError, match='train_on = "all"'):
        export(format, [text, chat], tmp_path, ExportOptions())
    assert not list(tmp_path.iterdir())
    if not FORMATS[format].needs_validation:
        assert export(format, [whole, text], tmp_path, ExportOptions()).n_tokens
    if format == "megatron":
        ids = [[*ids, SEPARATOR] for name in ("whole", "text") for ids in built.ids(name)]
        assert np.fromfile(tmp_path / "train.bin", "<u2").tolist() == np.concatenate(ids).tolist()
