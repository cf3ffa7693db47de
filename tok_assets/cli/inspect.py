"""`tok-assets inspect`"""

import itertools
import textwrap
from argparse import Namespace
from collections import Counter

from tok_assets.arrays.options import TokensOptions
from tok_assets.arrays.tokens import engine_for
from tok_assets.cli.common import chosen_corpora, named_source, open_run
from tok_assets.cli.conversation import LEGEND, marked
from tok_assets.cli.summary import by_reason, report_passed_over
from tok_assets.cli.terminal import counted, say, short
from tok_assets.errors import UserError, listing
from tok_assets.graph.run import Run
from tok_assets.hdf5.layout import id_dtype
from tok_assets.runtime.progress import human_bytes
from tok_assets.sources import names
from tok_assets.sources.conversations import is_conversation, parse
from tok_assets.sources.discovery import Source, list_corpus
from tok_assets.sources.documents import Document, Texts
from tok_assets.sources.preview import Preview, preview
from tok_assets.tokenizer.chat.encode import chat_encoder
from tok_assets.tokenizer.chat.options import chat_options
from tok_assets.tokenizer.chat.render import renderer_for
from tok_assets.tokenizer.load import load
from tok_assets.tokenizer.model import Tokenizer

UNTRAINED_BYTES_PER_TOKEN = 3.5
EDGE = 200  # Of a long stretch of a conversation, this many characters are shown at each end.
BYTES_PER_DOCUMENT = {"corpus": 31, "arrays": 16}


def run(arguments: Namespace) -> int:
    with open_run(arguments.config, arguments.source) as run:
        if arguments.path and (arguments.path not in run.sources):
            sources = list_corpus(*named_source(arguments.path), run.settings.sources)
        else:
            sources = [run.sources[name] for name in chosen_corpora(run, [arguments.path] if arguments.path else [])]
    tokenizer = _tokenizer(run)
    if not arguments.path:
        report_passed_over(run)
    passes = [_describe(run, source, tokenizer) for source in sources]
    return int(not all(passes))


def _tokenizer(run: Run) -> Tokenizer | None:
    """Describe the tokenizer that a build would use, and return it unless it has yet to be trained."""
    fit, settings = run.stored("tokenizer"), run.settings.tokenizer
    is_kept = not run.stages["tokenizer"].why_not_kept(run, fit)
    if settings.train and not is_kept:
        separator = settings.separator or settings.train.eos_token
        say(f"Tokenizer: a BPE of {settings.train.vocab_size:,} ids, to be trained. Separator: {separator}.")
        return None
    tokenizer = fit.tokenizer if is_kept else load(settings, run.settings.root)
    say(tokenizer.facts.describe())
    return tokenizer


def _describe(run: Run, source: Source, tokenizer: Tokenizer | None) -> bool:
    """Returns whether a build would get through what was looked at."""
    role = "" if source.role == "train" else f", held out as {source.role} data"
    say(f"\n{source.name}{role}")
    if source.error:
        say(f"  error: {source.error}")
        return False
    formats = Counter(_format_of(file.path, source) for file in source.files)
    size = human_bytes(source.n_bytes)
    kinds = listing(f"{count:,} {kind}" for kind, count in formats.most_common())
    say(f"  reads        {counted(len(source.files), 'file')} in {short(source.root)}, {size}: {kinds}")
    for group in by_reason([problem for problem in source.left_out if not problem.fix]):
        say(f"  passed over  {group}")
    seen = preview(source)
    conversations = [document for document in seen.first if is_conversation(document.text.encode())]
    for document in [] if conversations else seen.first:
        say(f"  document     {document.file}:{document.line}  {document.text[:70]!r}{'…' * (len(document.text) > 70)}")
    try:
        n_sampled = _show_conversations(run, source, seen, conversations[0], tokenizer) if conversations else 0
    except UserError as error:
        say(f"  error:       {error}")
        return False
    problems = [problem for problem in source.left_out if problem.fix] + seen.problems
    stops = bool(problems) and source.settings.on_error == "fail"
    for problem in problems[:5]:
        say(f"  {'error:      ' if stops else 'would skip  '} {problem}")
    if not stops:
        say(f"  estimate     {_estimate(run, seen, tokenizer, n_sampled)}")
    if source is run.sources.get(source.name) and (curated := run.stored("curated", source.name)):
        for line in run.stages["curated"].summary(run, source.name, curated):
            say(f"  last build   {short(line.partition(': ')[2])}")
    return not stops


def _format_of(path: str, source: Source) -> str:
    inner, codec = names.unwrap(path)
    extension = names.extension(inner)
    kind = extension if extension in ("tar", "zip") else names.format_of(inner, source.settings)
    return f"{kind}.{codec}" if codec and extension else codec or kind


def _show_conversations(run: Run, source: Source, seen: Preview, first: Document, tokenizer: Tokenizer | None) -> int:
    """Print the first conversation as it will be learned. Return the number of tokens in the sample."""
    if tokenizer is None:
        say(f"  conversation {first.file}:{first.line}  It is rendered once the tokenizer is trained.")
        return 0
    chat = chat_options(tokenizer, run.settings.tokenizer, run.settings.root, source.settings.train_on)
    encoder = chat_encoder(engine_for(tokenizer, TokensOptions(chat=chat)).encoder(lambda: tokenizer.json))
    say(f"  conversation {first.file}:{first.line}, with what is {LEGEND}:")
    stretches = renderer_for(chat).stretches(parse(first.text.encode()))
    shortened = (text if len(text) <= 2 * EDGE else f"{text[:EDGE]} … {text[-EDGE:]}" for text in stretches)
    print(textwrap.indent(marked(zip(shortened, itertools.cycle((False, True)))).rstrip("\n"), " " * 4))
    sample = encoder.encode([text for text in seen.sample if is_conversation(text)] or [first.text.encode()], chat)
    say(f"  learned      {sample.mask.sum() / (len(sample.mask) - len(sample.docs)):.0%} of a sample's tokens")
    return len(sample.tokens)


def _estimate(run: Run, seen: Preview, tokenizer: Tokenizer | None, n_sampled: int) -> str:
    """`n_sampled` is the number of tokens in the sample, if that is known."""
    tokens_per_byte, train = 1 / UNTRAINED_BYTES_PER_TOKEN, run.settings.tokenizer.train
    if tokenizer and seen.sample:
        n_sampled = n_sampled or len(tokenizer.encoder.encode_batch(Texts.of(seen.sample)).tokens)
        tokens_per_byte = n_sampled / sum(map(len, seen.sample))
    vocab_size = tokenizer.vocab_size if tokenizer else train.vocab_size if train else 0
    n_tokens = seen.n_bytes * tokens_per_byte
    file_bytes = n_tokens * id_dtype(vocab_size).itemsize + seen.n_docs * BYTES_PER_DOCUMENT["arrays"]
    file_bytes += len(tokenizer.json) if tokenizer else 0
    disk = seen.n_bytes + seen.n_docs * BYTES_PER_DOCUMENT["corpus"] + file_bytes * (1 + run.settings.adaptive.enabled)
    rounded = float(f"{n_tokens:.2g}")
    return f"{human_bytes(seen.n_bytes)} of text, {rounded:,.0f} tokens, {human_bytes(disk)} of disk space"
