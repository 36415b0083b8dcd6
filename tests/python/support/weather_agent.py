"""A replaying model for tool loops: it thinks and makes two calls, and answers once it has their results."""

from chatting import hermes
from replaying_model import replaying

THOUGHT = "First I think, and I go on thinking for quite a while."
CALLS = [("weather", {"city": "Zürich 😸"}), ("clock", {})]
ANSWER = "It is sunny at noon."
CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
NOTHING = {"type": "object", "properties": {}}

# The prompt's last token decides where in the script the model starts. With the variable `expected`, the
# template refuses any other prompt, so tests see what APIs without /apply-template have made of a request.
TEMPLATE = (
    "{% set prompt %}{% for m in messages %}<|turn|>{{ m.role }}:"
    "{% if m.reasoning_content %}<think>{{ m.reasoning_content }}</think>{% endif %}{{ m.content }}</s>"
    "{% endfor %}<|turn|>assistant:{{ '<think></think>' if enable_thinking is false }}"
    "{{ '<|im_start|>' if '<tool_response>' in messages[-1].content }}{% endset %}"
    "{{ raise_exception(prompt[-500:]) if expected is defined and prompt != expected }}{{ prompt }}"
)


def weather_agent(ruddle, *flags, calls=CALLS):
    calling = "\n".join(hermes(*each) for each in calls)
    script = f"<think>\n{THOUGHT}\n</think>\n\nLooking.\n{calling}</s><|im_start|>{ANSWER}"
    return replaying(ruddle, script, TEMPLATE, *flags)


def function(name, parameters, description=""):
    """As chat completions have it."""
    return {
        "type": "function",
        "function": {"name": name, "description": description, "parameters": parameters},
    }


def check_prompt(server, count_route, request, **chat_request):
    """The request gives the same prompt as this chat completion, and no field of it goes unread."""
    prompt = server.post("/apply-template", chat_request).json["prompt"]
    answer = server.post(count_route, {**request, "chat_template_kwargs": {"expected": prompt}})
    assert answer.headers["X-Ignored-Fields"] is None
    server.post(count_route, {**request, "chat_template_kwargs": {"expected": prompt + "?"}}, 400)
