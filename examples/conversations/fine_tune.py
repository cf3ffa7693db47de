"""Fine-tune a model on the model-written conversations beside this file: python fine_tune.py [MODEL]

Without MODEL it trains a tiny Llama from random weights, which takes seconds on a CPU. With a hub name, such as
HuggingFaceTB/SmolLM2-135M-Instruct, it starts from that model. It needs torch, transformers and accelerate.
"""

import sys
from pathlib import Path

import transformers

import tok_assets

HERE = Path(__file__).parent
BUILD = HERE / "data/build"


def main(name: str | None = None) -> None:
    tok_assets.build(HERE / "tok-assets.toml")
    # Each row holds whole conversations, and its labels are -100 outside of the assistant's turns.
    rows = tok_assets.dataset(BUILD / "tokens/chat.h5", length=128)

    transformers.set_seed(0)
    if name:
        model = transformers.AutoModelForCausalLM.from_pretrained(name, use_cache=False)
    else:
        vocab_size = tok_assets.open(BUILD / "tokens/chat.h5").vocab_size
        sizes = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
        model = transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=vocab_size, use_cache=False, **sizes))
    arguments = transformers.TrainingArguments(
        HERE / "data/model",
        max_steps=20,
        per_device_train_batch_size=1,
        learning_rate=5e-5 if name else 2e-2,
        logging_steps=5,
        save_strategy="no",
        report_to="none",
    )
    trainer = transformers.Trainer(model, arguments, data_collator=rows.collate, train_dataset=rows)
    trainer.train()
    losses = [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]
    print(f"The loss went from {losses[0]:.2f} to {losses[-1]:.2f}.")


if __name__ == "__main__":
    main(*sys.argv[1:])
