"""Times the host's work for each token of a reply under a JSON schema: the mask, and accepting the token.

Usage: python3 bench/grammar_masks.py [--build FOLDER] VOCABULARY.gguf

"First" is the first reply under a schema, with no mask cached; "later" is another reply, with other values.
"""

import argparse
import json
import random
import statistics
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any

PHRASE = "the quick brown fox jumps over a lazy dog while 27 engineers review naïve code in Zürich"
WORDS = PHRASE.split()
Json = dict[str, Any]


def record(**properties: Json) -> Json:
    return {"type": "object", "properties": properties, "required": list(properties)}


def sentence(rng: random.Random, words: int) -> str:
    return " ".join(rng.choices(WORDS, k=words))


def people(rng: random.Random) -> Json:
    def person() -> Json:
        return {
            "name": sentence(rng, 2),
            "age": rng.randrange(99),
            "role": rng.choice(["admin", "user"]),
            "tags": rng.choices(WORDS, k=3),
            "bio": sentence(rng, 20),
        }

    return {"people": [person() for _ in range(4)]}


def people_schema(name: Json, bio: Json) -> Json:
    age = {"type": "integer", "minimum": 0, "maximum": 150}
    return record(
        people={
            "items": record(
                name=name, age=age, role={"enum": ["admin", "user"]}, tags={"items": name}, bio=bio
            )
        }
    )


def events(rng: random.Random) -> Json:
    def event() -> Json:
        return {
            "at": f"20{rng.randrange(10, 30)}-03-{rng.randrange(10, 29)}T10:15:00Z",
            "by": f"{rng.choice(WORDS[:9])}.{rng.choice(WORDS[:9])}@example.org",
            "code": f"AB-{rng.randrange(1000, 9999)}",
        }

    return {"events": [event() for _ in range(4)]}


STRING = {"type": "string"}
EVENT = record(at={"format": "date-time"}, by={"format": "email"}, code={"pattern": r"^[A-Z]{2}-\d{4}$"})
CASES: dict[str, tuple[Json, Callable[[random.Random], Json]]] = {
    "any object": ({"type": "object"}, people),
    "records": (people_schema(STRING, STRING), people),
    "records, maxLength 40 and 65536": (people_schema({"maxLength": 40}, {"maxLength": 65536}), people),
    "formats and a pattern": (record(events={"items": EVENT}), events),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("vocabulary", type=Path)
    parser.add_argument("--build", type=Path, default=Path("build"))
    options = parser.parse_args()

    rng = random.Random(1)
    requests: list[Json] = [{"schema": '{"type": "null"}'}]
    for schema, make in CASES.values():
        requests += [
            {"schema": json.dumps(schema), "texts": [json.dumps(make(rng), indent=2, ensure_ascii=False)]}
            for _ in range(2)
        ]
    command = [options.build / "tests" / "follow_grammar", options.vocabulary]
    lines = "".join(json.dumps(request) + "\n" for request in requests)
    output = subprocess.run(command, input=lines, capture_output=True, text=True, check=True).stdout
    indexing, *answers = map(json.loads, output.splitlines())

    print(f"Indexing the vocabulary, once: {indexing['compile_us'] / 1000:.0f} ms\n")
    print("| Schema | Tokens | Compiling, µs | First, µs a token | Slowest token, µs | Later, µs a token |")
    print("|---|--:|--:|--:|--:|--:|")
    for name, first, later in zip(CASES, answers[::2], answers[1::2], strict=True):
        if first["accepted"] != [1] or later["accepted"] != [1]:
            raise SystemExit(f"a valid reply was refused under '{name}'")
        times = first["token_us"]
        figures = [
            len(times),
            first["compile_us"],
            statistics.mean(times),
            max(times),
            statistics.mean(later["token_us"]),
        ]
        print(f"| {name} | " + " | ".join(f"{figure:.0f}" for figure in figures) + " |")


if __name__ == "__main__":
    main()
