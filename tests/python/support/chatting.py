"""What the tests of chat completions share."""

import json

CHAT = "/v1/chat/completions"
QUESTION = {"role": "user", "content": "What is the weather?"}


def message(role, content, **more):
    return {"role": role, "content": content, **more}


def tool(name, properties, **more):
    """A function whose parameters are all required."""
    schema = {"type": "object", "properties": properties, "required": [*properties]}
    function = {"name": name, "description": f"Does {name}", "parameters": schema, **more}
    schema["additionalProperties"] = False
    return {"type": "function", "function": function}


ORDER = tool(
    "order",
    {
        "code": {"type": "string", "pattern": r"^[A-Z]{2}\d{3}$"},
        "note": {"type": "string", "maxLength": 6},
        "size": {"type": "string", "enum": ["S", "10", "true"]},
        "count": {"type": "integer", "minimum": 1, "maximum": 99},
        "extras": {"type": "array", "items": {"type": "boolean"}, "maxItems": 3},
    },
    strict=True,
)


def named(name):
    return {"type": "function", "function": {"name": name}}


def call(id, name, arguments):
    return {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}


def hermes(name, arguments):
    text = json.dumps({"name": name, "arguments": arguments}, ensure_ascii=False)
    return f"<tool_call>\n{text}\n</tool_call>"


def calls_of(choice):
    return [(c.function.name, json.loads(c.function.arguments)) for c in choice.message.tool_calls or []]


def reasoning_of(choice):
    return getattr(choice.message, "reasoning_content", None)


def prompt_of(server, messages, **fields):
    return server.post("/apply-template", {"messages": messages, **fields}).json["prompt"]


def ask(server, messages=(QUESTION,), **fields):
    """The official client's first choice. It checks that the client rebuilds the same from a stream."""
    from openai.lib.streaming.chat import ChatCompletionStreamState

    def summary(choice):
        calls = [(c.function.name, c.function.arguments) for c in choice.message.tool_calls or []]
        legacy = choice.message.function_call and choice.message.function_call.to_dict()
        return choice.message.content, reasoning_of(choice), calls, legacy, choice.finish_reason

    with server.client() as client:
        request = {
            "model": "any",
            "messages": messages,
            "extra_body": {"seed": 1, "max_tokens": 600, **fields},
        }
        whole = client.chat.completions.create(**request)
        stream = ChatCompletionStreamState()
        for chunk in client.chat.completions.create(**request, stream=True):
            type(chunk).model_validate(chunk.to_dict())
            stream.handle_chunk(chunk)
    type(whole).model_validate(whole.to_dict())
    assert [*map(summary, stream.current_completion_snapshot.choices)] == [*map(summary, whole.choices)]
    return whole.choices[0]
