"""The fields of a SentencePiece .model file that decide ids.

sentencepiece has a module with this schema, but that loads only under a protobuf as new as the one that generated it.
"""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

NORMAL, UNKNOWN, CONTROL, USER_DEFINED, UNUSED, BYTE = range(1, 7)  # The types of pieces.
UNIGRAM, BPE = 1, 2  # The types of models.

# Each field has its number, its type, and any default.
_MESSAGES = {
    "Model": {"pieces": "1 Piece", "trainer_spec": "2 Trainer", "normalizer_spec": "3 Normalizer"},
    "Piece": {"piece": "1 STRING", "score": "2 FLOAT", "type": "3 INT32 1"},
    "Trainer": {
        "model_type": "3 INT32 1",
        "treat_whitespace_as_suffix": "24 BOOL",
        "byte_fallback": "35 BOOL",
        "bos_piece": "46 STRING <s>",
        "eos_piece": "47 STRING </s>",
        "pad_piece": "48 STRING <pad>",
    },
    "Normalizer": {
        "name": "1 STRING",
        "precompiled_charsmap": "2 BYTES",
        "add_dummy_prefix": "3 BOOL true",
        "remove_extra_whitespaces": "4 BOOL true",
        "escape_whitespaces": "5 BOOL true",
    },
}


def new_model() -> Any:
    file, pool = descriptor_pb2.FileDescriptorProto(name="model.proto"), descriptor_pool.DescriptorPool()
    for message, fields in _MESSAGES.items():
        add = file.message_type.add(name=message).field.add
        for name, field in fields.items():
            number, kind, *default = field.split()
            label = "LABEL_REPEATED" if name == "pieces" else "LABEL_OPTIONAL"
            typed = {"type": "TYPE_MESSAGE", "type_name": f".{kind}"} if kind in _MESSAGES else {"type": f"TYPE_{kind}"}
            add(name=name, number=int(number), label=label, default_value=default[0] if default else None, **typed)
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Model"))()
