"""Train 32,000 tokens on a folder of .jsonl files and print the merges: training_peers.py tokenizers|ffbpe FOLDER

`tokenizers` needs an environment with version 0.23, the last that has trainers.
"""

import json
import sys
from pathlib import Path


def main(library: str, folder: str) -> None:
    lines = (line for path in sorted(Path(folder).glob("*.jsonl")) for line in path.open("rb"))
    texts = (json.loads(line)["text"] for line in lines)
    if library == "ffbpe":
        import ffbpe

        words = ffbpe.PreTokenizer([]).word_counter()
        words.add_source(texts)
        trainer = ffbpe.BpeTrainer(
            [], initial_alphabet="byte_level", tie_break="smallest_pair_id", bigram_cutoff_freq=2
        )
        trainer.add_word_counter(words)
        trainer.train(31_999)
        return
    import tokenizers

    tokenizer = tokenizers.ByteLevelBPETokenizer()
    tokenizer.train_from_iterator(texts, 32_000, 2, show_progress=False, special_tokens=["<|endoftext|>"])
    print(json.dumps([" ".join(pair) for pair in json.loads(tokenizer.to_str())["model"]["merges"]]))


if __name__ == "__main__":
    main(*sys.argv[1:])
