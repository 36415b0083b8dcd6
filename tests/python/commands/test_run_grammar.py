import json
import re

import jsonschema
import pytest

GRAMMAR = '# Digits, which this model never writes by itself.\nroot ::= (\n  [0-9]{3} "é日"\n){2}\n'
SCHEMA = {
    "type": "object",
    "properties": {
        "size": {"enum": ["groß", "klein"]},
        "count": {"type": "integer", "minimum": 3, "maximum": 70},
    },
    "required": ["size", "count"],
}


@pytest.fixture
def run(random_model):
    return ["run", random_model, "--device", "cpu", "-t", 1, "-p", "Hi", "-n", 400]


@pytest.mark.parametrize("seed", [1, 2])
def test_the_answer_follows_the_grammar_or_schema(ruddle, run, seed):
    assert re.fullmatch(r"([0-9]{3}é日){2}\n", ruddle(*run, "-s", seed, "--grammar", GRAMMAR).stdout)
    jsonschema.validate(json.loads(ruddle(*run, "-s", seed, "-j", json.dumps(SCHEMA)).stdout), SCHEMA)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    ("flag", "text"),
    [("--grammar", GRAMMAR), ("--json-schema", json.dumps(SCHEMA, indent=2, ensure_ascii=False))],
)
def test_a_file_saved_on_windows_reads_like_the_flag(ruddle, run, tmp_path, flag, text, encoding):
    (tmp_path / "saved").write_bytes(text.replace("\n", "\r\n").encode(encoding))
    from_file = ruddle(*run, "-s", 1, f"{flag}-file", tmp_path / "saved").stdout
    assert from_file == ruddle(*run, "-s", 1, flag, text).stdout


def test_mistakes_are_named(ruddle, run, tmp_path):
    (tmp_path / "bad.gbnf").write_text('root ::= "a"\n  word')
    assert "bad.gbnf: the grammar is invalid at line 2, column 3" in ruddle.error(
        *run, "--grammar-file", tmp_path / "bad.gbnf"
    )
    assert "'uniqueItems'" in ruddle.error(*run, "-j", '{"uniqueItems": true}')
    assert "keep one" in ruddle.error(*run, "-j", "{}", "--grammar", GRAMMAR, status=2)
    assert "--ignore-eos" in ruddle.error(*run, "-j", "{}", "--ignore-eos", status=2)


def test_a_trained_model_fills_in_a_schema(ruddle, smollm_f16):
    schema = {"properties": {"capital": {"type": "string", "maxLength": 40}}, "required": ["capital"]}
    question = "What is the capital of France? Answer in JSON."
    answer = ruddle(
        "run", smollm_f16, "--device", "cpu", "--temp", 0, "-p", question, "-j", json.dumps(schema)
    )
    assert "Paris" in json.loads(answer.stdout)["capital"]
