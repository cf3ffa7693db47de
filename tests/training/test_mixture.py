import json
from collections import Counter
from itertools import islice

import pytest
from training_files import ranks, write_file

from tok_assets.errors import UserError
from tok_assets.settings import parse_settings
from tok_assets.training.loader import Loader
from tok_assets.training.mixture import Mixture, plan_mixture
from tok_assets.training.settings import MixSettings, parse_token_count

SIZES = {"web": 6000, "code": 1500, "books": 2000}
WEIGHTS = {"web": 0.6, "code": 0.3, "books": 0.1}


def write_corpus(folder, name, n_tokens, **options):
    """Distinct documents of ten tokens, each of which starts with its corpus's letter."""
    return write_file(folder / f"{name}.h5", [f"{name[0]}{n:08}" for n in range(n_tokens // 10)], **options)


@pytest.fixture
def files(tmp_path):
    files = {name: write_corpus(tmp_path / "tokens", name, size) for name, size in SIZES.items()}
    files["empty"] = write_corpus(tmp_path / "tokens", "empty", 0)
    return files | {"web.test": write_file(tmp_path / "tokens/web.test.h5", ["held out"], split="test")}


def counts(mixture):
    return {name: portion.tokens for name, portion in mixture.corpora.items()}


@pytest.mark.parametrize(
    ("value", "count"),
    [("10B", 10**10), ("500M", 5 * 10**8), (1e6, 10**6), ("1e6", 10**6), (" 1.1 t", 11 * 10**11), (1e16, 10**16),
     (0, 0), ("2k", 2000), ("1_000", 1000), ("1,000,000", 10**6), (2**53 + 1, 2**53 + 1)],
)  # fmt: skip
def test_counts_of_tokens(value, count):
    assert parse_token_count(value, "tokens") == count


@pytest.mark.parametrize("value", ["", "B", "10GB", "1,5B", "1,500B", "1.5", 0.5, -1, True, float("inf"), "1e99"])
def test_what_is_no_count_of_tokens_is_refused(value):
    with pytest.raises(UserError, match=r'`max_tokens` is .*"10B"'):
        parse_token_count(value, "max_tokens")


def test_the_budget_is_divided_by_the_shares(files):
    mixture = plan_mixture(files, MixSettings(WEIGHTS, "20k", max_epochs=4))
    assert counts(mixture) == {"books": 2000, "code": 6000, "web": 12000}
    assert [portion.epochs for portion in mixture.corpora.values()] == [1, 4, 2]
    thirds = plan_mixture(files, MixSettings(dict.fromkeys(SIZES, 5), 1000))
    assert counts(thirds) == {"books": 334, "code": 333, "web": 333}


def test_without_a_budget_nothing_repeats(files):
    assert counts(plan_mixture(files, MixSettings(WEIGHTS))) == {"books": 500, "code": 1500, "web": 3000}
    assert plan_mixture(files, MixSettings(WEIGHTS, max_epochs=0.5)).tokens == 2500


def test_held_out_and_unweighted_corpora_stay_out(files):
    assert counts(plan_mixture(files, MixSettings(max_epochs=1))) == SIZES
    mixture = plan_mixture(files, MixSettings({"web": 1, "code": 0}))
    assert (counts(mixture), mixture.left_out) == ({"web": 6000}, ("books", "code", "empty"))


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("weights = { wbe = 1 }", "no corpus `wbe`. Did you mean `web`"),
        ('weights = { "web.test" = 1 }', "`web.test` is test data"),
        ("weights = { empty = 1 }", "`empty` has no documents"),
        ("weights = { web = 0, code = 0 }", r"\[mix\] no corpus has a weight above 0"),
        ("weights = { web = -1, code = 2 }", "weight of `web` is -1"),
        ("weights = { web = nan }", "weight of `web` is nan"),
        ("weights = { web = 1, code = 1e-9 }", "`code` would get none"),
        ('tokens = "lots"', r"\[mix\] `tokens` is 'lots'"),
        ("tokens = 0", "`tokens` is 0"),
        ("max_epochs = 0", "above 0"),
        ("weights = { web = 1, code = 1 }\ntokens = 6001\nmax_epochs = 2", "2.01 epochs of `code`.* to 6,000 or less"),
    ],
)
def test_a_mixture_that_cannot_be_made_is_refused(tmp_path, files, table, message):
    with pytest.raises(UserError, match=message):
        plan_mixture(files, parse_settings(f"[mix]\n{table}", tmp_path).mix)


def test_mix_json_holds_the_plan_and_refuses_files_that_have_changed(tmp_path, files):
    mixture, path = plan_mixture(files, MixSettings(WEIGHTS, "10k")), tmp_path / "mix.json"
    path.write_text(mixture.to_json())
    assert Mixture.read(path) == mixture
    assert json.loads(path.read_text())["corpora"]["code"] == {
        "share": 0.3, "tokens": 3000, "corpus_tokens": 1500, "epochs": 2
    }  # fmt: skip
    assert list(mixture.open(tmp_path)) == ["books", "code", "web"]
    for size, options in (1510, {}), (1500, {"split": "validation"}):
        write_corpus(tmp_path / "tokens", "code", size, **options)
        with pytest.raises(UserError, match=r"code\.h5 has changed since.*tok-assets refresh"):
            mixture.open(tmp_path)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (None, "No such file.*Set"),
        ("{", "not a mixture"),
        ("[]", "not a mixture"),
        ('{"format_version": 2}', "Upgrade"),
    ],
)
def test_what_is_no_mixture_is_refused(tmp_path, text, message):
    if text:
        (tmp_path / "mix.json").write_text(text)
    with pytest.raises(UserError, match=message):
        Mixture.read(tmp_path / "mix.json")


def mixed_loader(folder, files, settings, length=10, **options):
    (folder / "mix.json").write_text(plan_mixture(files, settings).to_json())
    return Loader(folder / "mix.json", length, 10, **options)


def documents(batches):
    """How often each document came. At a length of 10, a row is one document."""
    return Counter(bytes(row[1:]).decode() for batch in batches for row in batch.inputs.tolist())


def by_corpus(seen):
    return Counter(text[0] for text in seen.elements())


def test_a_loaders_epoch_is_the_mixture(tmp_path, files):
    seen = documents(mixed_loader(tmp_path, files, MixSettings(WEIGHTS, "10k"), packing="whole"))
    assert by_corpus(seen) == {"w": 600, "c": 300, "b": 100}
    assert {(text[0], count) for text, count in seen.items()} == {("w", 1), ("c", 2), ("b", 1)}
    seen = documents(mixed_loader(tmp_path, files, MixSettings(WEIGHTS)))
    assert (by_corpus(seen), set(seen.values())) == ({"w": 299, "c": 149, "b": 49}, {1})
    seen = documents(mixed_loader(tmp_path, files, MixSettings(max_epochs=1), packing="whole"))
    assert (len(seen), set(seen.values())) == (950, {1})


def test_shares_and_epochs_hold_when_overlong_documents_are_dropped(tmp_path, files):
    files["web"] = write_file(tmp_path / "tokens/web.h5", [f"w{n:08}" for n in range(100)] + ["w" * 999])
    settings = MixSettings({"web": 1, "books": 1})
    seen = documents(mixed_loader(tmp_path, files, settings, packing="whole", overlong="drop"))
    assert (by_corpus(seen), set(seen.values())) == ({"w": 100, "b": 100}, {1})


def test_a_mixture_has_adaptive_ids_on_request(tmp_path, files):
    for name, size in SIZES.items():
        write_corpus(tmp_path / "adaptive", name, size, adaptive=True)
    plain, ranked = (mixed_loader(tmp_path, files, MixSettings(WEIGHTS), ids=ids) for ids in ("plain", "adaptive"))
    assert (ranks()[next(iter(plain)).inputs] == next(iter(ranked)).inputs).all()


def test_a_run_goes_on_into_a_new_mixture(tmp_path, files):
    def go_on(settings):
        loader = mixed_loader(tmp_path, files, settings, packing="whole")
        with pytest.raises(UserError, match="allow_changes=True"):
            loader.load_state_dict(before.state_dict())
        loader.load_state_dict(before.state_dict(), allow_changes=True)
        return seen + documents(loader)

    before = mixed_loader(tmp_path, files, MixSettings({"code": 1}), packing="whole")
    seen = documents(islice(before, 10))
    assert by_corpus(go_on(MixSettings({"code": 1}, 1200))) == {"c": 120}
    unrepeated = go_on(MixSettings({"code": 1, "web": 1}))
    assert (by_corpus(unrepeated), set(unrepeated.values())) == ({"c": 150, "w": 50}, {1})
    assert by_corpus(go_on(MixSettings({"code": 1, "web": 1}, 3000))) == {"c": 200, "w": 100}
    with pytest.raises(UserError, match=r"0\.67 epochs of .*code\.h5.*1\.33, and max_epochs is 1"):
        go_on(MixSettings({"code": 1, "web": 1}, 3000, max_epochs=1))


def test_a_mixture_is_refused_where_it_cannot_be_followed(tmp_path, files):
    with pytest.raises(UserError, match=r"books\.h5 less than one row of 600"):
        mixed_loader(tmp_path, files, MixSettings(WEIGHTS), 600)
    with pytest.raises(UserError, match="bring their own weights"):
        Loader(tmp_path / "mix.json", 10, 1, weights=[1, 1, 1])
    with pytest.raises(UserError, match="Pass a mixture alone"):
        Loader([tmp_path / "mix.json"], 10, 1)
