"""The `tokens` stage.

Its checks take no pass over the arrays. The writer has checked every separator and id on its way in, and each later
stage checks the checksums of what it reads, so here a sample is read back from the disk. Only a mask is read whole.
"""

from dataclasses import replace

import numpy as np

from tok_assets.arrays.masks import MaskSurvey, survey_mask
from tok_assets.arrays.options import TokensOptions, lost_bytes
from tok_assets.arrays.tokens import (
    is_resumable,
    reference_for,
    require_accepted,
    tokens_fingerprint,
    write_tokens,
)
from tok_assets.arrays.verify import compare_arrays
from tok_assets.corpus.model import Corpus
from tok_assets.graph.run import Run
from tok_assets.graph.stage import Check
from tok_assets.graph.stages.array_stage import ArrayStage
from tok_assets.hdf5.file import ArrayFile
from tok_assets.hdf5.layout import Ids, Int64s
from tok_assets.runtime.files import make_folder
from tok_assets.sources.preview import starts_with_conversation
from tok_assets.tokenizer.chat.encode import ChatEncoder
from tok_assets.tokenizer.chat.options import chat_options
from tok_assets.tokenizer.chat.render import renderer_for
from tok_assets.tokenizer.encoder import Encoder
from tok_assets.tokenizer.model import VERY_LARGE_VOCAB_SIZE, Tokenizer
from tok_assets.training.reader import TokenFile

SAMPLE_DOCS = 8
SAMPLE_SPACING = 1 << 20  # The sample has two documents, and one more for every this many tokens.
SAMPLE_TOKENS = 1 << 16  # This many ids are read for each sampled document. A longer text is not encoded again.
PREVIEW_TOKENS = 24


def separators_in_place(run: Run, name: str, file: ArrayFile) -> str | None:
    """A separator stands at each of `docs`, in a sample. `tok-assets verify` reads all."""
    for number, (ids, starts) in _sample(file).items():
        inside = starts[:-1][starts[:-1] < len(ids)]
        if (np.diff(starts) <= 0).any() or starts[0] or (ids[inside] != file.attributes["separator"]).any():
            return f"a separator is out of place at or after document {number}"
    return None


def ids_in_range(run: Run, name: str, file: ArrayFile) -> str | None:
    """Every id in a sample is below `vocab_size`. `tok-assets verify` reads all."""
    highest = max((int(ids.max()) for ids, _ in _sample(file).values()), default=0)
    return f"the id {highest} is not in the vocabulary" if highest >= file.attributes["vocab_size"] else None


def sample_matches_reference(run: Run, name: str, file: ArrayFile) -> str | None:
    """A sample of up to eight documents has the ids that `tokenizers` gives. `tok-assets verify` compares all."""
    (corpus, tokenizer, options), sample = _inputs(run, name), _sample(file)
    if options.chat:
        return _conversations_match(run, name, file, list(sample))
    texts = {number: corpus.document(number, SAMPLE_TOKENS).text for number in sample}
    texts = {number: text for number, text in texts.items() if len(text.encode()) < SAMPLE_TOKENS - 4}
    if not texts:
        return None
    encoded = reference_for(tokenizer, options).encode([*texts.values()])
    for number, own_ids in zip(texts, encoded, strict=True):
        (ids, starts), expected = sample[number], np.append(tokenizer.facts.opening, own_ids)
        if len(expected) != starts[1] or not np.array_equal(ids[: len(expected)], expected[: len(ids)]):
            return f"document {number} does not have the reference's ids"
    return None


def masks_are_sound(run: Run, name: str, file: ArrayFile) -> str | None:
    """Every conversation has a mask of 0 and 1 with something to learn, and no separator is learned."""
    if not _inputs(run, name)[2].chat:
        return None
    return _survey(run, file).fault if "mask" in file.places else "the conversations have no mask"


class TokenFileStage(ArrayStage):
    """What the stages `tokens` and `adaptive` share, since their files have one layout."""

    def facts(self, run: Run, name: str, value: ArrayFile) -> dict[str, object]:
        n_tokens, corpus = value.places["tokens"].length, run.input("curated", name).corpus
        preview = " ".join(map(str, value.read("tokens", 0, min(n_tokens, PREVIEW_TOKENS))))
        facts = {"documents": value.places["docs"].length, "tokens": n_tokens, "preview": preview}
        facts["bytes dropped"] = lost_bytes(run.input("tokens", name))
        return facts | ({"bytes per token": round(corpus.n_bytes / n_tokens, 3)} if n_tokens else {})

    def for_users(self, value: ArrayFile) -> TokenFile:
        return TokenFile(value.path)


class TokensStage(TokenFileStage):
    """The packed ids, with a separator before each document, and the position of each."""

    name = "tokens"
    inputs = ("curated", "tokenizer")
    checks = tuple(
        Check(each, is_blocking=True)
        for each in (separators_in_place, ids_in_range, sample_matches_reference, masks_are_sound)
    )

    def prepare(self, run: Run) -> None:
        """Compile the reference while the corpora are read. Afterwards, all workers would wait for the check."""
        tokenizer = run.input("tokenizer").tokenizer
        has_template = run.settings.tokenizer.chat_template or '"chat_template"' in tokenizer.facts.config
        # Text and conversations each have a reference, which can take 200 MB, so only the likelier one is compiled.
        if has_template and starts_with_conversation(max(run.sources.values(), key=lambda source: source.n_bytes)):
            _chat_reference(run, tokenizer)
        else:
            reference_for(tokenizer, TokensOptions())

    def is_current(self, run: Run, name: str, stored: ArrayFile) -> bool:
        if is_current := super().is_current(run, name, stored):
            require_accepted(stored, *_inputs(run, name))
        return is_current

    def fingerprint(self, run: Run, name: str) -> str:
        return tokens_fingerprint(*_inputs(run, name))

    def work(self, run: Run, name: str) -> tuple[ArrayFile, float]:
        if run.input("tokenizer").tokenizer.vocab_size > VERY_LARGE_VOCAB_SIZE:
            self.prepare(run)  # Compiling briefly takes 200 MB more, so it ends before the workers grow.
        can_resume = is_resumable(run.input("curated", name).corpus, run.pool)
        make_folder(folder := run.store.work_folder(self.name, name) if can_resume else run.store.scratch)
        return write_tokens(*_inputs(run, name), run.stored(self.name, name), folder, run.pool, run.progress)

    def verify(self, run: Run, name: str) -> None:
        """The same pass checks the counts and the adaptive file, since it has the reference's ids at hand."""
        files: dict[str, ArrayFile] = {
            stage: run.input(stage, name) for stage in ("tokens", "counts", "adaptive") if stage in run.stages
        }
        files |= {"rank_map": run.input("rank_map")} if "adaptive" in files else {}
        compare_arrays(*_inputs(run, name), files, run.pool, run.progress)

    def publish(self, run: Run, name: str, draft: ArrayFile) -> ArrayFile:
        if "mask" in draft.places:  # A refresh can bring another chat template, which belongs in the config too.
            run.stages["tokenizer"].tidy(run)
        return super().publish(run, name, draft)

    def facts(self, run: Run, name: str, value: ArrayFile) -> dict[str, object]:
        facts = super().facts(run, name, value)
        if "mask" in value.places:
            share, n_longer, _ = _survey(run, value)
            facts["learned share"] = round(share, 4)
            facts |= {f"conversations over {length:,} tokens": count for length, count in n_longer.items()}
        return facts

    def summary(self, run: Run, name: str, value: ArrayFile) -> list[str]:
        lines = [f"{lost_bytes(value):,} bytes of text dropped by the tokenizer"] * bool(lost_bytes(value))
        if "mask" in value.places:
            share, n_longer, _ = _survey(run, value)
            longer = ", ".join(f"{count:,} over {length:,}" for length, count in n_longer.items() if count)
            lines.append(f"{share:.1%} of the tokens are learned; lengths in tokens: {longer or 'none over 1,024'}")
            corpus, _, options = _inputs(run, name)
            n_calling = corpus.tally["with tool calls"]
            if n_calling and options.chat and not renderer_for(options.chat).tool_template.writes_tool_calls:
                lines.append(f"the chat template writes no tool calls, and {n_calling:,} conversations have some")
        return [f"{name}: {line}" for line in lines]


def _inputs(run: Run, name: str) -> tuple[Corpus, Tokenizer, TokensOptions]:
    corpus, tokenizer = run.input("curated", name).corpus, run.input("tokenizer").tokenizer
    read, table, chat = run.source(name).settings, run.settings.tokenizer, None
    if corpus.holds_conversations:  # The template's file is read once, so that a whole run has one version of it.
        key = "chat", tokenizer.fingerprint, tokenizer.facts, read.train_on
        chat = run.once(key, lambda: chat_options(tokenizer, table, run.settings.root, read.train_on))
    return corpus, tokenizer, TokensOptions(read.special_tokens, table.lossy, chat)


def _survey(run: Run, file: ArrayFile) -> MaskSurvey:
    return run.once(("mask", file.fingerprint), lambda: survey_mask(file))


def _conversations_match(run: Run, name: str, file: ArrayFile, numbers: list[int]) -> str | None:
    corpus, tokenizer, options = _inputs(run, name)
    assert options.chat
    encoder, n_docs = _chat_reference(run, tokenizer), file.places["docs"].length
    for number in numbers:
        expected = encoder.encode([corpus.document(number).text.encode()], options.chat)
        start, stop = np.append(file.read("docs", number, min(number + 2, n_docs)), file.places["tokens"].length)[:2]
        for column, words in ("tokens", "ids"), ("mask", "mask"):
            if not 0 <= start < stop or not np.array_equal(file.read(column, start, stop), getattr(expected, column)):
                return f"document {number} does not have the reference's {words}"
    return None


def _chat_reference(run: Run, tokenizer: Tokenizer) -> ChatEncoder:
    def compiled() -> ChatEncoder:
        encoder = Encoder(tokenizer.json, replace(tokenizer.facts, bos=-1), reference_only=True, parses_special=True)
        encoder.reference.encode([""])
        return ChatEncoder(encoder)

    return run.once(("chat reference", tokenizer.fingerprint), compiled)


def _sample(file: ArrayFile) -> dict[int, tuple[Ids, Int64s]]:
    """For evenly spread documents, by number: the ids from there on, and where documents start among them."""
    n_docs, n_tokens = file.places["docs"].length, file.places["tokens"].length
    n_sampled, sample = min(SAMPLE_DOCS, 2 + n_tokens // SAMPLE_SPACING), {}
    for number in sorted({at * n_docs // n_sampled for at in range(n_sampled)} if n_docs else ()):
        docs = np.append(file.read("docs", number, min(number + SAMPLE_TOKENS // 16, n_docs)), n_tokens)
        start = int(np.clip(docs[0], 0, n_tokens - 1))
        sample[number] = file.read("tokens", start, min(start + SAMPLE_TOKENS, n_tokens)), docs - start
    return sample
