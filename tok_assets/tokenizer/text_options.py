"""Write lower-casing and prefixes into a tokenizer's JSON, so that the file alone gives the same ids elsewhere."""

import copy

from tok_assets.errors import UserError
from tok_assets.tokenizer.settings import TokenizerSettings
from tok_assets.tokenizer.spec import PREPEND_SPACE, Spec, steps_of


def with_text_options(spec: Spec, settings: TokenizerSettings) -> Spec:
    normalizers = copy.deepcopy(steps_of(spec.get("normalizer")))
    lowercase, new_line = {"type": "Lowercase"}, {"type": "Prepend", "prepend": "\n"}
    if settings.lowercase is not None:
        bert = [step for step in normalizers if step["type"] == "BertNormalizer"]
        for step in bert:
            step["lowercase"] = settings.lowercase
        if not settings.lowercase:
            normalizers = [step for step in normalizers if step != lowercase]
        elif not bert and lowercase not in normalizers:
            normalizers.insert(0, lowercase)
    if settings.add_prefix_new_line and new_line not in normalizers:
        # The library normalizes added tokens too, and the text after each as if it were a whole text.
        if ordinary := [token["content"] for token in spec.get("added_tokens") or [] if not token.get("special")]:
            raise UserError(
                f"A prefix line end would also change the text around this tokenizer's added token {ordinary[0]!r}. "
                "Remove add_prefix_new_line from [tokenizer]."
            )
        normalizers.insert(0, new_line)
    if settings.add_prefix_space is False:
        normalizers = [step for step in normalizers if step != PREPEND_SPACE]
    if normalizers != steps_of(spec.get("normalizer")):
        spec = spec | {"normalizer": {"type": "Sequence", "normalizers": normalizers} if normalizers else None}
    if settings.add_prefix_space is not None and PREPEND_SPACE not in normalizers:
        spec = with_prefix_space(spec, settings.add_prefix_space)
    return spec


def with_prefix_space(spec: Spec, wanted: bool) -> Spec:
    spec = spec | {"pre_tokenizer": copy.deepcopy(spec.get("pre_tokenizer"))}
    steps = steps_of(spec["pre_tokenizer"])
    for step in steps:
        if step["type"] == "Metaspace":
            step.update(add_prefix_space=wanted, prepend_scheme="always" if wanted else "never")
            return spec
        # After another step, ByteLevel would put a space before each of that step's pieces.
        if step["type"] == "ByteLevel" and (step is steps[0] or not wanted):
            step["add_prefix_space"] = wanted
            return spec
    if wanted:
        raise UserError("This tokenizer has no place for a prefix space. Remove add_prefix_space from [tokenizer].")
    return spec
