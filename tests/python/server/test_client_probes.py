"""What clients ask when they connect is answered while the model is busy with someone else."""

from chatting import QUESTION
from serving import Server, raw_request, wait_until

# On the reference device, filling this context would take many minutes. Its one place is taken meanwhile.
BUSY = ["--device", "reference", "-t", 1, "-c", 65536, "-ub", 32, "-np", 1, "--sse-ping-interval", 0.02]


def test_opening_probes_are_answered_during_a_generation(ruddle, random_model):
    tools = [{"name": "clock", "input_schema": {"type": "object"}}]
    request = {"model": "tiny", "system": "Be brief", "messages": [QUESTION], "tools": tools}
    with Server(ruddle, random_model, "--alias", "tiny", *BUSY) as server:
        with server.send({"prompt": "a", "temperature": 0}):
            server.wait_for_requests(1)
            root = server.request("HEAD", "/")
            assert (root.status, root.text) == (200, "")
            assert server.get("/api/version").json["version"]
            (listed,) = server.get("/api/tags").json["models"]
            assert "completion" in server.post("/api/show", {"model": listed["name"]}).json["capabilities"]
            count = server.post("/v1/messages/count_tokens?beta=true", request).json
            server.wait_for_requests(1)

            # A stream that has to wait is kept alive.
            with server.send(raw_request({**request, "stream": True}, "/v1/messages?beta=true")) as waiting:
                lines = waiting.makefile("rb")
                wait_until(lambda: lines.readline() == b"event: ping\n", "a ping")
                lines.close()
        usage = server.post("/v1/messages?beta=true", {**request, "max_tokens": 1}).json["usage"]
        assert count == {"input_tokens": usage["input_tokens"] + usage["cache_read_input_tokens"]}
