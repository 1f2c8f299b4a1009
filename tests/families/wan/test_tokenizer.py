import json

import pytest
import tokenizers
import transformers

from worldserve.families.wan.parts import load_tokenizer

SPECIAL = {"pad_token": "<pad>", "eos_token": "</s>", "bos_token": "<s>", "unk_token": "<unk>"}
PIECES = [*SPECIAL.values(), "▁", "▁sea", "<0xC3>", "<0xA9>"]


@pytest.fixture(params=["T5Tokenizer", "T5TokenizerFast"])
def published(tmp_path, request):
    """UMT5's layout: T5's class name, the unknown token at 3 and not 2, and pieces for bytes."""
    model = tokenizers.models.Unigram([(piece, -1.0) for piece in PIECES], 3, byte_fallback=True)
    tokenizer = tokenizers.Tokenizer(model)
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace()
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing(
        single="$A </s>", special_tokens=[("</s>", 1)]
    )
    (folder := tmp_path / "published/tokenizer").mkdir(parents=True)
    tokenizer.save(str(folder / "tokenizer.json"))
    config = SPECIAL | {"tokenizer_class": request.param, "extra_ids": 0}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    return folder.parent


def test_umt5_keeps_its_unknown_token_and_bytes_through_an_import(published, tmp_path):
    load_tokenizer(published).save_pretrained(tmp_path / "tokenizer")
    for folder in (published, tmp_path):
        pieces = [PIECES[token] for token in load_tokenizer(folder)("sea é ☃").input_ids]
        assert pieces == ["▁sea", "▁", "<0xC3>", "<0xA9>", "▁", "<unk>", "</s>"]


def test_a_tokenizer_that_the_first_release_imported_reads_prompts_as_it_did(published, tmp_path):
    then = transformers.T5Tokenizer.from_pretrained(published, subfolder="tokenizer")
    then.save_pretrained(tmp_path / "tokenizer")
    assert load_tokenizer(tmp_path)("sea é ☃").input_ids == then("sea é ☃").input_ids
