"""The table of formats. Each name is a module here, with a function `write(job)`. All numbers are little-endian.

The command's `--help` reads this table, so a format's module, which needs numpy, is imported only when it is used.
"""

from typing import NamedTuple


class Format(NamedTuple):
    read_in_order: bool = False  # The trainer does not shuffle documents itself.
    needs_validation: bool = False
    needs_whole_batch: bool = False  # Each file must hold more than `batch_tokens`.
    cuts_documents: bool = False  # A document ends at `max_seq_len`.
    packs_rows: bool = False  # It follows the option `packing`.
    holds_mask: bool = False  # It can say which tokens are not to be learned.
    finds_eos_token: bool = False  # The trainer takes the tokenizer's `eos_token` for the end of a document.
    names_tokenizer: bool = False  # Its files hold `tokenizer_name`, or else the path of their own folder.
    caches: tuple[str, ...] = ()  # Globs of what trainers derive from a file, and would reuse after it has changed.


# These are the caches of Megatron-Core, of GPT-NeoX, and of Megatron-DeepSpeed.
_MEGATRON_CACHES = ("{stem}/cache/*_indices", "{stem}_*_indexmap_*.npy", "index-cache/*_idx.npy", "index-cache/*.dsc")

FORMATS = {
    "megatron": Format(finds_eos_token=True, caches=_MEGATRON_CACHES),
    "nanogpt": Format(needs_validation=True),
    "llmc": Format(read_in_order=True, needs_validation=True, needs_whole_batch=True),
    "datatrove": Format(read_in_order=True, finds_eos_token=True, names_tokenizer=True),
    "olmo": Format(),
    "parquet": Format(holds_mask=True, finds_eos_token=True, packs_rows=True),
    "npy": Format(cuts_documents=True),
    "examples": Format(),
    "text": Format(),
}
