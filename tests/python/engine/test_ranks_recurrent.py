"""A recurrent model over three ranks: its state, its checkpoints and its prediction head."""

from ranks import Job, needs_mpirun
from serving import Server
from tiny_families import build_gguf
from tiny_models import random_ids

pytestmark = needs_mpirun


def conversation(server):
    """The second prompt goes back to a checkpoint of the first."""
    first, answers = random_ids(200), []
    for prompt in (first, [*first, 7, 8], [*first[:-3], 9, 9]):
        body = {"prompt": prompt, "n_predict": 16, "n_probs": 4, "temperature": 0, "ignore_eos": True}
        answer = server.post("/completion", body).json
        counts = {key: answer["timings"][key] for key in ("cache_n", "draft_n", "draft_n_accepted")}
        answers.append({"tokens": answer["completion_probabilities"], **counts})
    return answers


def test_three_ranks_give_one_processs_results(ruddle, tmp_path):
    path = build_gguf(ruddle, "qwen35", tmp_path, head=True)[1]
    flags = ["-m", path, "-c", 512, "-np", 2, "-ub", 64, "--spec-type", "mtp", "--draft-fixed"]
    with Server(ruddle, "--device", "cpu", "-t", 1, *flags) as alone:
        expected = conversation(alone)
    assert expected[1]["cache_n"] > 0 and expected[0]["draft_n"] > 0
    with Job(ruddle, [[]] * 3, *flags, "-ts", "1,1,2") as job:
        assert conversation(job) == expected
    assert "cpu@1" in job.log and "cpu@2" in job.log
