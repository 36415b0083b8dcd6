"""Models that share simulated cards and the RAM: each one's budget, and how many fit."""

import json

import pytest
import random_llama
from serving import Server, wait_until

MIB = 1 << 20
CARD = 384 * MIB
CACHE_BYTES_PER_TOKEN = 8192
PARTS = ["weights_bytes", "cache_bytes", "scratch_bytes", "expert_cache_bytes"]
SHORT = {"prompt": "a", "max_tokens": 1, "temperature": 0}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """Its f16 cache takes 256 MiB, which leaves little of a CARD."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(random_llama, "LAYERS", 32)
        patch.setattr(random_llama, "CONTEXT", 32768)
        return random_llama.write_random_llama(tmp_path_factory.mktemp("deep") / "deep.gguf")


@pytest.fixture
def serve(ruddle, machine, model, tmp_path):
    """Starts a server on so many cards, with a model for each preset."""

    def start(cards, **presets):
        target = machine.built("gfx1100", "gfx1201")
        for _ in range(cards):
            machine.add_card(f"{target}:{CARD // MIB}M")
        file = tmp_path / "presets.ini"
        file.write_text("".join(f"[{name}]\nmodel = {model}\n{text}\n" for name, text in presets.items()))
        (tmp_path / "empty").mkdir()
        return Server(
            ruddle, "--models-preset", file, "--models-dir", tmp_path / "empty", "-np", 1, "-ub", 32, "-t", 1
        )

    return start


def load(server, name):
    """Gives the memory of each model that is loaded afterwards."""
    server.post("/models/load", {"model": name})
    return {
        model["id"]: model["memory"] for model in server.get("/v1/models").json["data"] if "memory" in model
    }


def card_of(memory):
    return memory["devices"][0]


def taken(memory):
    return sum(card_of(memory)[part] for part in PARTS)


def test_each_model_keeps_to_its_budget_and_as_many_stay_as_fit(serve, machine):
    with serve(1, chat="", twin="", small="c = 1024", capped="vram = 128M", greedy="c = 32768") as server:
        chat = load(server, "chat")["chat"]
        assert (chat["context"], chat["cache_type_k"]) == (32768, "q8_0")
        assert taken(chat) <= card_of(chat)["budget_bytes"] <= CARD * 3 / 4
        assert load(server, "small").keys() == {"chat", "small"}
        answers = [server.post("/completion", {**SHORT, "model": name}).json for name in ("small", "chat")]
        assert answers[0]["content"] == answers[1]["content"] != ""

        # Its neighbours don't change a model's plan, and the small one's room isn't needed.
        models = load(server, "twin")
        assert models.keys() == {"twin", "small"} and taken(models["twin"]) == taken(chat)

        capped = load(server, "capped")["capped"]
        assert taken(capped) <= 128 * MIB and 8192 <= capped["context"] < 32768
        models = load(server, "greedy")
        assert models["greedy"]["cache_type_k"] == "f16" and not models.keys() & {"twin", "capped"}
    assert taken(models["greedy"]) <= machine.report()["devices"][0]["peak_bytes"] <= CARD


def test_a_second_card_is_used_before_a_model_is_unloaded(serve):
    with serve(2, first="", second="", third="", impossible="c = 1000000\nngl = all") as server:
        load(server, "first")
        models = load(server, "second")
        assert [card_of(models[name])["id"] for name in ("first", "second")] == ["hip:0", "hip:1"]
        assert "has a budget of" in server.refusal("/models/load", {"model": "impossible"}, 500)["message"]
        assert load(server, "third").keys() == {"second", "third"}


def test_a_lost_gpu_ends_the_server_even_once_its_model_is_unloaded(serve, machine):
    machine.env["HIPSIM_FAIL"] = "hipGraphLaunch=719"
    with serve(1, only="c = 256") as server:
        load(server, "only")
        server.post("/completion", {**SHORT, "max_tokens": 8}, 500)
        wait_until(lambda: server.get("/health").status == 503, "the health check to fail")
        server.post("/models/unload", {"model": "only"})
        assert server.refusal("/completion", SHORT, 503)["code"] == "device_lost"
        assert server.wait() == 1


def test_models_share_the_ram_too(ruddle, model):
    # A cache takes RAM only where it is written, so the plans can be large.
    ram = json.loads(ruddle("plan", model, "--device", "cpu", "--json").stdout)["devices"][0]["budget_bytes"]
    context = int(0.4 * ram) // CACHE_BYTES_PER_TOKEN
    if context > 1 << 22:
        pytest.skip("filling this much RAM would take too many pages")
    models = ["-m", model, "-m", model, "-m", model, "-a", "a,b,c"]
    with Server(ruddle, *models, "--device", "cpu", "-t", 1, "-np", 1, "-c", context) as server:
        assert [set(load(server, name)) for name in "abc"] == [{"a"}, {"a", "b"}, {"b", "c"}]
