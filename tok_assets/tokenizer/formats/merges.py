"""Recover a BPE's merges from its vocabulary, for the formats that store only a rank or a score for each token."""

from collections.abc import Container, Iterable


def merges_of(tokens: Iterable[str], vocab: Container[str]) -> list[tuple[str, str]]:
    """List every pair that joins into one of `tokens`, which come in the order of their priority."""
    return [
        (left, right)
        for token in tokens
        for at in range(1, len(token))
        if (left := token[:at]) in vocab and (right := token[at:]) in vocab
    ]
