"""Grammars made from JSON schemas, against the jsonschema package, through the program follow_grammar."""

import datetime
import ipaddress
import json
import random
import subprocess
import uuid
from decimal import Decimal
from fractions import Fraction
from typing import Annotated, Literal
from urllib.parse import urlsplit

import jsonschema
import pydantic
import pytest


class Refused(Exception):
    pass


class Follower:
    def __init__(self, process):
        self.process = process

    def __call__(self, schema, **request):
        request["schema"] = schema if isinstance(schema, str) else json.dumps(schema)
        print(json.dumps(request), file=self.process.stdin, flush=True)
        answer = json.loads(self.process.stdout.readline())
        if "error" in answer:
            raise Refused(bytes.fromhex(answer["error"]).decode())
        for name in ("walks", "skipped"):
            answer[name] = [bytes.fromhex(text).decode() for text in answer[name]]
        return answer

    def accepted(self, schema, texts, **request):
        verdicts = self(schema, texts=texts, **request)["accepted"]
        return [text for text, verdict in zip(texts, verdicts, strict=True) if verdict]


def start_follower(ruddle_binary, *arguments):
    command = [ruddle_binary.parent / "tests" / "follow_grammar", *arguments]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


@pytest.fixture(scope="module")
def follow(ruddle_binary):
    with start_follower(ruddle_binary) as process:
        yield Follower(process)


def validator(schema):
    return jsonschema.validators.validator_for(schema)(schema)


def record(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)}


def spellings(value):
    return [
        json.dumps(value, ensure_ascii=False, **style)
        for style in ({}, {"separators": (",", ":")}, {"indent": 2})
    ]


class Cat(pydantic.BaseModel):
    kind: Literal["cat"]
    lives: Annotated[int, pydantic.Field(ge=1, le=9)]


class Dog(pydantic.BaseModel):
    kind: Literal["dog"]
    friends: list["Dog"] = []


class Owner(pydantic.BaseModel):
    pet: Annotated[Cat | Dog, pydantic.Field(discriminator="kind")]
    born: datetime.date | None
    place: tuple[float, float]
    scores: dict[Literal["a", "b"], Annotated[float, pydantic.Field(gt=0, lt=1)]]


INTEGER, STRING = {"type": "integer"}, {"type": "string"}
DRAFT_4, DRAFT_7 = "http://json-schema.org/draft-04/schema#", "http://json-schema.org/draft-07/schema#"

# Each schema, with values that must be accepted.
SCHEMAS = [
    ({}, [None, True, -1.5e-7, 'a"\\\n\x01é😀', [[], {}], {"a": {"": [1, "x"]}}]),
    ({"type": ["string", "null"], "minLength": 2, "maxLength": 3}, [None, "ab", "😀é\n"]),
    (
        {"enum": ["a", "ab", 'q"\n', 1, 1.5, None, [1, {"b": 2}], {}]},
        ["ab", 'q"\n', 1.5, None, [1, {"b": 2}], {}],
    ),
    ({"type": "string", "enum": ["a", "abc", "x1", 3], "minLength": 2, "pattern": "^[a-z]+$"}, ["abc"]),
    ({"enum": [{"a": 1}, {"a": "x"}, {}], **record(a=INTEGER)}, [{"a": 1}]),
    ({"allOf": [{"enum": [1, 2.0, 3, 4]}, {"enum": [2, 3, 4, 6]}], "multipleOf": 2}, [2, 4]),
    (
        {"properties": {"a": INTEGER, "b": STRING, "c": False, "d": {}}, "required": ["b", "e"]},
        [{"b": "", "e": 1}, {"a": 1, "b": "x", "d": [], "e": None}],
    ),
    ({"type": "object", "properties": {}, "additionalProperties": False}, [{}]),
    (
        {
            "type": "object",
            "properties": {"": INTEGER, "a": INTEGER},
            "additionalProperties": {"type": "null"},
        },
        [{"a": 1, "ab": None}, {"b": None}],
    ),
    (
        {"properties": dict.fromkeys("abcd", INTEGER), "minProperties": 2, "maxProperties": 3},
        [{"a": 1, "d": 2}, {"b": 1, "c": 2, "d": 3}],
    ),
    (
        {"type": "object", "minProperties": 1, "maxProperties": 2, "propertyNames": {"pattern": "^[a-c]$"}},
        [{"c": 1, "a": 2}],
    ),
    (
        {
            "properties": {"x1": {"minimum": 5}},
            "patternProperties": {"^x": INTEGER, "y$": STRING},
            "additionalProperties": False,
        },
        [{"x1": 5, "x2": 0, "my": ""}],
    ),
    ({"type": "array", "items": INTEGER, "minItems": 2, "maxItems": 4}, [[1, 2], [1, 2, 3, 4]]),
    ({"prefixItems": [INTEGER, STRING], "items": False}, [[], [1], [1, "a"]]),
    ({"prefixItems": [INTEGER, STRING], "items": {"type": "null"}, "minItems": 3}, [[1, "a", None, None]]),
    ({"prefixItems": [INTEGER, STRING], "maxItems": 1, "uniqueItems": True}, [[1]]),
    ({"$schema": DRAFT_7, "items": [INTEGER], "additionalItems": {"type": "boolean"}}, [[1, True, False]]),
    ({"$schema": DRAFT_4, "type": "integer", "minimum": 1, "exclusiveMinimum": True, "maximum": 3}, [2, 3]),
    ({"type": "number", "exclusiveMinimum": 0.9999999999999, "exclusiveMaximum": 1}, [0.99999999999995]),
    (
        {"type": "number", "minimum": -1.7976931348623157e308, "maximum": 1.7976931348623157e308},
        [-12.5, 10**19],
    ),
    ({"type": "integer", "minimum": -(2**63), "maximum": 2**64 - 1}, [-(2**63), 2**64 - 1]),
    ({"type": "integer", "multipleOf": 370}, [0, -370, 370 * 12345]),
    ({"type": "string", "pattern": r"^\d{3}-[A-F\d]+(\.x|_\w?)*$"}, ["123-A9.x__b"]),
    ({"type": "string", "pattern": r"ab|^c|\d$"}, ["xaby", "cz", "z1"]),
    ({"type": "string", "pattern": r'^[^a-z\s]["\\\n]\u00e9{2}$'}, ['A"éé', "日\néé"]),
    ({"type": "string", "pattern": r"^(?!\.)(?!.*\.\.)(?=.*b)[ab.]+$"}, ["a.b."]),
    ({"type": "string", "pattern": "^(abc)+$", "minLength": 4, "maxLength": 6}, ["abcabc"]),
    ({"type": "string", "pattern": "^(x{1,3}|(ab)+c)$", "minLength": 4, "maxLength": 65536}, ["ababc"]),
    ({"allOf": [{"pattern": "^[ab]+$"}, {"pattern": "aab"}], "type": "string", "maxLength": 5}, ["baabb"]),
    (
        {"anyOf": [record(a=INTEGER), record(a=STRING, b=INTEGER), {"type": "null"}]},
        [{"a": 1}, {"a": "", "b": 1}, None],
    ),
    (
        {**record(a=INTEGER), "anyOf": [record(b=STRING), {"properties": {"a": {"minimum": 7}}}]},
        [{"a": 1, "b": ""}, {"a": 7}],
    ),
    ({"allOf": [record(a=INTEGER), record(b=STRING, a={"maximum": 0})]}, [{"a": -1, "b": ""}]),
    (
        {
            "oneOf": [
                {"type": "integer", "maximum": 0},
                {"type": "number", "minimum": 1},
                {"const": "x"},
                record(a={}),
                record(b={}),
            ]
        },
        [0, 1.5, "x", {"b": 1}],
    ),
    ({"anyOf": [{"not": {}}, INTEGER]}, [1]),
    (
        {"properties": {"next": {"$ref": "#"}, "n": INTEGER}, "type": "object"},
        [{"next": {"next": {}, "n": 1}}],
    ),
    (
        {
            "$ref": "#/definitions/a%20b~1c",
            "definitions": {"a b/c": {"$ref": "#it", "minimum": 3}},
            "$defs": {"x": {"$anchor": "it", **INTEGER}},
        },
        [3],
    ),
    (
        Owner.model_json_schema(),
        [
            {
                "pet": {"kind": "dog", "friends": [{"kind": "dog"}]},
                "born": "2024-02-29",
                "place": [1, 2.5],
                "scores": {"b": 0.5},
            }
        ],
    ),
]


@pytest.mark.parametrize("lenient", [False, True])
@pytest.mark.parametrize(("schema", "values"), SCHEMAS)
def test_walks_validate_and_valid_values_pass(follow, schema, values, lenient):
    check = validator(schema)
    walks = follow(schema, walks=40, lenient=lenient)["walks"]
    assert len(walks) >= 10
    for text in walks:
        check.validate(json.loads(text))
    for value in values:
        check.validate(value)
        assert follow.accepted(schema, spellings(value), lenient=lenient) == spellings(value)


def random_schema(rng, depth):
    def inner():
        return random_schema(rng, depth - 1)

    keywords = {
        "type": lambda: rng.sample(
            ["null", "boolean", "integer", "number", "string", "array", "object"], rng.randint(1, 3)
        ),
        "enum": lambda: rng.sample([None, True, 0, 1, 2.5, "", "a", "ab", [], [1], {}, {"a": 1}], 5),
        "minimum": lambda: rng.choice([-3, 0, 0.5, 2]),
        "exclusiveMaximum": lambda: rng.choice([0, 1, 2.5, 100]),
        "multipleOf": lambda: 2,
        "pattern": lambda: rng.choice(["^a", "b$", "^[ab]*$", r"^\d+$"]),
        "required": lambda: rng.sample("abc", rng.randint(1, 2)),
        **{f"min{name}": lambda: rng.randint(0, 2) for name in ("Length", "Items", "Properties")},
        **{f"max{name}": lambda: rng.randint(0, 3) for name in ("Length", "Items", "Properties")},
    }
    nested = {
        "properties": lambda: {name: inner() for name in rng.sample("abc", 2)},
        "patternProperties": lambda: {rng.choice(["^a", "[bc]"]): inner()},
        **dict.fromkeys(["items", "additionalProperties", "propertyNames"], inner),
        **dict.fromkeys(["prefixItems", "anyOf", "oneOf", "allOf"], lambda: [inner(), inner()]),
    }
    names = rng.sample(list(keywords), rng.randint(0, 2)) + rng.sample(
        list(nested), rng.randint(0, 2) if depth else 0
    )
    schema = {name: (keywords | nested)[name]() for name in names}
    return {"type": keywords["type"](), **schema} if rng.random() < 0.5 else schema


def test_random_schemas_are_enforced_or_refused(follow):
    rng = random.Random(1)
    enforced = 0
    for _ in range(500):
        schema = random_schema(rng, 2)
        follow(schema, lenient=True, walks=1)
        try:
            walks = follow(schema, walks=8)["walks"]
        except Refused as error:
            assert "can't be enforced" in str(error) or "no output at all" in str(error), schema
            continue
        enforced += 1
        for text in walks:
            assert validator(schema).is_valid(json.loads(text)), (schema, text)
    assert enforced > 300


def test_number_ranges_are_exact(follow):
    rng = random.Random(2)

    def number():
        return Decimal(
            rng.choice([0, 1, 5, 9, 10, 99, 100, 101, rng.randrange(2000)]) * rng.choice([1, -1])
        ).scaleb(-rng.randint(0, 2))

    for _ in range(300):
        low, high = sorted([number(), number()])
        integers, step = rng.random() < 0.5, rng.choice([None, None, "0.25", "3", "20", "0.1"])
        tests = {
            "minimum": (low, low.__le__),
            "exclusiveMinimum": (low, low.__lt__),
            "maximum": (high, high.__ge__),
            "exclusiveMaximum": (high, high.__gt__),
        }
        chosen = rng.sample(list(tests), rng.randint(1, 2))
        members = [f'"{name}": {tests[name][0]}' for name in chosen] + [f'"multipleOf": {step}'] * bool(step)
        schema = f'{{"type": ["null", "{"integer" if integers else "number"}"], {", ".join(members)}}}'
        values = [number() for _ in range(20)] + [
            edge + Decimal(gap) for edge in (low, high) for gap in ("0", "1", "-1", "0.001", "-0.001")
        ]
        valid = [
            value
            for value in values
            if all(tests[name][1](value) for name in chosen)
            and (not step or Fraction(value) % Fraction(step) == 0)
            and not (integers and "." in f"{value:f}")
        ]
        texts = [f"{value:f}" for value in values] + ["01", "-", "1.", ".5"]
        assert follow.accepted(schema, texts) == [f"{value:f}" for value in valid], schema


def test_huge_bounds_are_counted_exactly(follow):
    texts = [json.dumps("a" * length) for length in (4999, 5000, 65536, 65537)]
    for extra in ({}, {"pattern": "^[a-z]+$"}):
        assert follow.accepted({"minLength": 5000, "maxLength": 65536, **extra}, texts) == texts[1:3]
    lists = [json.dumps([0] * length) for length in (999, 1000)]
    assert follow.accepted({"minItems": 1000, "maxItems": 10**30}, lists) == lists[1:]


def test_a_large_enum_is_exact(follow):
    rng = random.Random(3)
    for values in ([str(rng.randrange(10**5)) for _ in range(20_000)], rng.sample(range(10**5), 20_000)):
        texts = [json.dumps(type(values[0])(number)) for number in range(0, 10**5, 97)]
        members = set(map(json.dumps, values))
        assert follow.accepted({"enum": values}, texts) == [text for text in texts if text in members]


def test_only_well_formed_json_with_bounded_blanks_passes(follow):
    good = [r'"\ud83d\ude00\u00E9\/"', "-0.5E+10", "[\n" + " " * 32 + "]"]
    bad = [
        r'"\ud83d"',
        r'"\ude00"',
        r'"\x"',
        '"\n"',
        "[1,]",
        "{,}",
        "1e999",
        "[\n" + " " * 33 + "]",
        "[\n\n\n]",
        "1 ",
    ]
    assert follow.accepted({}, good + bad) == good
    assert follow.accepted({"maxLength": 1}, [r'"\ud83d\ude00"', r'"\n\n"']) == [r'"\ud83d\ude00"']


FORMATS = {
    "date": (datetime.date.fromisoformat, ["2000-02-29", "1999-12-31"], ["1900-02-29", "2023-04-31"]),
    "time": (datetime.time.fromisoformat, ["23:59:59.5+01:00"], ["24:00:00Z", "12:00:00"]),
    "date-time": (datetime.datetime.fromisoformat, ["2024-01-05T10:00:00Z"], ["2024-01-05"]),
    "duration": (None, ["P1Y2M3DT4H5M6S", "PT5M", "P2W"], ["P", "PT", "P1S"]),
    "email": (None, ["a.b+c@mail.example.org"], ["a..b@example.org", "a@b", "@example.org"]),
    "hostname": (None, ["a-b.example.org"], ["-a.org", "a" * 64, "a." * 127 + "a"]),
    "ipv4": (ipaddress.IPv4Address, ["192.0.2.255"], ["192.0.2.256", "192.0.02.1"]),
    "ipv6": (ipaddress.IPv6Address, ["::", "2001:db8::1", "1:2:3:4:5:6:7:8"], ["1::2::3", "1:2:3"]),
    "uuid": (uuid.UUID, ["123e4567-e89b-12d3-a456-426614174000"], ["123e4567"]),
    "uri": (urlsplit, ["https://u@example.org:80/a%20b?c=d#e", "urn:a:b"], ["/a", "http://a b"]),
    "uri-reference": (urlsplit, ["../a?b", ""], ["a b"]),
    "json-pointer": (None, ["", "/a~1b/0"], ["a", "/~2"]),
}


@pytest.mark.parametrize("name", FORMATS)
def test_formats(follow, name):
    parse, good, bad = FORMATS[name]
    for schema in ({"format": name}, {"format": name, "minLength": 0, "maxLength": 1000}):
        assert follow.accepted(schema, [json.dumps(text) for text in good + bad]) == [
            json.dumps(text) for text in good
        ]
        for text in follow(schema, walks=40)["walks"] if parse else []:
            parse(json.loads(text))


UNENFORCEABLE = [
    ("uniqueItems", {"type": "array", "uniqueItems": True}),
    ("contains", {"contains": INTEGER}),
    ("not", {"not": INTEGER}),
    ("if", {"if": INTEGER, "then": {"minimum": 1}}),
    ("dependentRequired", {"dependentRequired": {"a": ["b"]}}),
    ("unevaluatedProperties", {"unevaluatedProperties": False}),
    ("minProperties", {"minProperties": 3}),
    ("multipleOf", {"multipleOf": 12345}),
    ("format", {"type": "string", "format": "regex"}),
    ("pattern", {"pattern": r"(a)\1"}),
    ("pattern", {"pattern": r"\bword"}),
    ("pattern", {"pattern": "a.{20}$", "maxLength": 99}),
    ("pattern", {"pattern": "(" * 5000}),
    ("patternProperties", {"patternProperties": {"(?<=a)": {}}}),
    ("$ref", {"$ref": "other.json#/a"}),
    ("$ref", {"$ref": "#/$defs/missing"}),
    ("type", {"type": "str"}),
    ("maxLength", {"maxLength": -1}),
    ("required", {"required": True}),
]


@pytest.mark.parametrize(("keyword", "inner"), UNENFORCEABLE)
def test_strict_names_what_lenient_skips(follow, keyword, inner):
    schema = record(a=inner, b={"const": 1})
    with pytest.raises(Refused) as error:
        follow(schema)
    assert f"'{keyword}' at #/properties/a can't be enforced" in str(error.value)
    answer = follow(schema, lenient=True, walks=5)
    assert answer["skipped"] == [str(error.value)]
    assert {json.loads(text)["b"] for text in answer["walks"]} == {1}


def test_one_of_with_overlapping_branches_is_refused(follow):
    with pytest.raises(Refused, match=r"'oneOf'.*both branch 0 and branch 1"):
        follow({"oneOf": [INTEGER, {"minimum": 2}]})


def test_awkward_tool_schemas_are_enforced(follow):
    schema = record(
        none={"type": "object", "properties": {}},
        text={**STRING, "maxLength": 65536},
        list={"items": record(id={**STRING, "pattern": r"^\d+$"})},
    )
    texts = [json.dumps({"none": {}, "text": "x", "list": [{"id": name}]}) for name in ("12", "1x")]
    for lenient in (False, True):
        assert follow.accepted(schema, texts, lenient=lenient) == texts[:1]
        assert follow(schema, lenient=lenient)["skipped"] == []


def test_lenient_takes_any_order_and_nullable(follow):
    schema = record(a=INTEGER, b={**STRING, "nullable": True})
    texts = [
        '{"a": 1, "b": ""}',
        '{"b": "", "a": 1}',
        '{"a": 1, "b": null}',
        '{"b": ""}',
        '{"a": 1, "a": 1, "b": ""}',
    ]
    assert follow.accepted(schema, texts) == texts[:1]
    assert follow.accepted(schema, texts, lenient=True) == texts[:3]


HOSTILE = {
    "contradiction": (record(a={**STRING, "minLength": 2, "maxLength": 1}), "no output at all"),
    "endless": (record(a={"$ref": "#"}), "no output at all"),
    "circular": ({"const": 1, "anyOf": [{"$ref": "#"}]}, "refers to itself"),
    "deep": ('{"items":' * 5000 + "{}" + "}" * 5000, "limit of 128"),
    "chained": ({"$ref": "#/d/0", "d": [{"$ref": f"#/d/{i + 1}"} for i in range(5000)]}, "limit of 128"),
    "long": ({"description": "a" * 2**20}, "the limit is 1"),
    "wide": ({"enum": list(range(100_001))}, "limit of 100000"),
    "exponential": ({"allOf": [{"anyOf": [{"minimum": i}, {"maximum": i}]} for i in range(60)]}, "too large"),
}


@pytest.mark.parametrize("name", HOSTILE)
def test_hostile_schemas_meet_a_limit(follow, name):
    schema, message = HOSTILE[name]
    with pytest.raises(Refused, match=message):
        follow(schema)
    assert follow.accepted(schema, ["{}", "{"], lenient=True) == ["{}"]


def test_text_that_is_no_schema(follow):
    with pytest.raises(Refused, match=r"not valid JSON.*line 2"):
        follow('{"type":\n', lenient=True)
    with pytest.raises(Refused, match="must be an object"):
        follow("[]")


@pytest.mark.parametrize("vocabulary", ["gpt-2", "llama-spm"])
def test_walks_validate_with_real_vocabularies(ruddle_binary, test_data, vocabulary):
    schema = record(a={**STRING, "maxLength": 9}, b={"pattern": "^[а-я]{2,5}$"}, c=Cat.model_json_schema())
    with start_follower(ruddle_binary, test_data / "vocab" / f"ggml-vocab-{vocabulary}.gguf") as process:
        walks = Follower(process)(schema, walks=8)["walks"]
    assert len(walks) == 8
    for text in walks:
        jsonschema.validate(json.loads(text), schema)
