"""train.objective=grpo, sampling in the same process."""

import json
import signal
from pathlib import Path

import pytest
from jobs import assert_matches, errors
from policies import (
    PROMPTS,
    ROOT,
    SEVENS,
    TRAIN,
    assert_learned_the_example,
    grader,
    outcome,
    seen,
)
from runs import (
    MODEL,
    assert_refused,
    checkpoints,
    column,
    json_lines,
    metrics,
    started,
    wait_for_step,
    wait_until,
    write_records,
)


@pytest.mark.slow
def test_the_example_learns_from_reward_alone(weft):
    folder = Path("run").resolve()
    weft("train", "examples/grpo.yaml", f"run.dir={folder}", cwd=ROOT)
    assert_learned_the_example(folder)


def test_the_example_starts_to_learn(weft):
    folder = Path("run").resolve()
    settings = [f"run.dir={folder}", "train.steps=40", "run.threads=1", "eval.every=0"]
    shown = weft("train", "examples/grpo.yaml", *settings, cwd=ROOT).stderr
    lines = metrics(folder)
    assert lines[0]["initial_eval_reward"] < 0.03 < 0.1 < lines[-1]["eval_reward"]
    assert lines[0]["kl"] == 0 < lines[-1]["kl"]
    assert f"eval reward {lines[-1]['eval_reward']:.4f}" in shown


@pytest.mark.parametrize(
    "settings",
    [
        ["grpo.temperature=0.6"],
        ["grpo.temperature=0.6", "grpo.top_p=0.8"],
        ["grpo.temperature=1.7", "model.lora.rank=2", "optimizer.lr=0.1", "data.packing=none"],
    ],
)
def test_sampling_and_training_score_the_same_distribution(weft, settings):
    weft(*TRAIN, SEVENS, *settings, "train.steps=4", "run.dir=run")
    assert column("run", "logprob_gap") == column("run", "kl") == [0] * 4
    assert min(column("run", "grad_norm")[:2]) > 0


def test_the_sampled_ids_are_trained_on_and_not_their_text(weft):
    """A learned tokenizer has every byte, so random ids are halves of characters, and pieces that
    would encode as one."""
    write_records("prompts.jsonl", ({"prompt": f"the loom weaves {i} "} for i in range(40)))
    reward = grader("print(len(rollout['completion']))")
    settings = ["model.config=model.json", "tokenizer.path=null", "data.path=prompts.jsonl"]
    weft(*TRAIN, reward, *settings, "grpo.max_tokens=16", "train.steps=1", "run.dir=run")
    rollouts = seen()
    assert any("\ufffd" in rollout["completion"] for rollout in rollouts)
    write_records("texts.jsonl", ({"text": rollout["completion"]} for rollout in rollouts))
    again = json_lines(weft("tokenize", "run.dir=run", "data.path=texts.jsonl").stdout)
    (line,) = metrics("run")
    assert line["tokens"] == sum(len(rollout["completion_ids"]) for rollout in rollouts)
    assert line["tokens"] != sum(map(len, again))
    assert line["logprob_gap"] == 0


def test_equal_rewards_teach_nothing_and_a_missing_one_is_left_out(weft):
    reward = grader("print('null' if index == 1 else 0.35)")
    weft(*TRAIN, reward, "grpo.group_size=7", "train.steps=1", "run.dir=run")
    (line,) = metrics("run")
    lengths = [len(rollout["completion_ids"]) for rollout in seen()]
    assert (line["loss"], line["grad_norm"], line["no_signal_share"]) == (0, 0, 1)
    assert (line["missing_rewards"], line["tokens"]) == (1, sum(lengths) - lengths[1])
    assert line["reward"] == pytest.approx(0.35)
    assert line["completion_length"] == pytest.approx(sum(lengths) / 28)
    assert line["truncated_share"] == pytest.approx(sum(r["truncated"] for r in seen()) / 28)
    assert len({tuple(rollout["completion_ids"]) for rollout in seen()[:7]}) > 3


def test_a_batch_with_no_rewards_is_skipped(weft):
    result = weft(*TRAIN, grader("print('null')"), "train.steps=1", "run.dir=run")
    (line,) = metrics("run")
    assert (line["skipped"], line["missing_rewards"], "reward" in line) == (1, 16, False)
    assert "16 of 16 completions have no reward" in result.stderr


@pytest.mark.parametrize("settings", [["grpo.iterations=3"], ["model.lora.rank=2"]])
def test_a_resumed_run_is_the_same_run(weft, settings):
    """Its KL is in the loss, so that must still be from the starting model."""
    command = [*TRAIN, SEVENS, *settings, "grpo.beta=0.1", "eval.fraction=0.05", "eval.every=3"]
    with started(weft, *command, "train.steps=100000", "run.dir=cut") as process:
        wait_for_step("cut", 4, process)
        process.send_signal(signal.SIGTERM)
        assert process.wait(60) == 128 + signal.SIGTERM
    end = f"train.stop_at={(len(metrics('cut')) // 3 + 2) * 3}"
    for folder in ("cut", "whole"):
        weft(*command, "train.steps=100000", end, f"run.dir={folder}", check=False)
        weft("export", f"run.dir={folder}", f"out={folder}/model")
    assert outcome("cut") == outcome("whole")
    assert column("cut", "kl")[-1] > 0


def test_a_resume_keeps_the_importance_cap_even_without_workers(weft):
    command = [*TRAIN, SEVENS, "run.dir=run"]
    result = weft(*command, "grpo.importance_cap=3", "train.steps=1")
    assert "grpo.importance_cap has no effect without grpo.workers" in result.stderr
    result = weft(*command, "grpo.importance_cap=4", "train.steps=2", check=False)
    assert_refused(result, 2, "grpo.importance_cap was 3 and is now 4")


def test_iterations_reuse_a_batch_and_clip(weft):
    reward = grader("print(int('7' in rollout['completion']))")
    settings = ["grpo.iterations=4", "grpo.clip_high=0.05", "train.batch_size=100"]
    weft(*TRAIN, reward, *settings, "train.epochs=1", "run.dir=run")
    assert column("run", "staleness") == [0, 1, 2, 3] * 2
    assert [share > 0 for share in column("run", "clipped_share")] == [False, True, True, True] * 2
    assert [kl > 0 for kl in column("run", "kl")] == [False, True, True, True] * 2
    assert {rollout["step"] for rollout in seen()} == {1, 5}
    assert len(seen()) == 175 * 4


def test_a_stop_does_not_wait_for_a_long_generation(weft):
    Path("endless.json").write_text(json.dumps({**MODEL, "max_position_embeddings": 1 << 17}))
    write_records("prompts.jsonl", [{"input_ids": [1, 2]}])
    settings = ["model.config=endless.json", "tokenizer.path=null", "data.path=prompts.jsonl"]
    settings += ["data.seq_len=100002", "grpo.max_tokens=100000", "grpo.top_p=1e-9"]
    with started(weft, *TRAIN, grader("print(1)"), *settings, "run.dir=run") as process:
        assert wait_until(lambda: process.stderr.readline().startswith("folder:"), process)
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 128 + signal.SIGINT
    assert not Path("seen.jsonl").exists()


@pytest.mark.parametrize(
    "mesh",
    [
        ["mesh.fsdp=2"],
        pytest.param(["mesh.tensor=2", "model.lora.rank=2"], marks=pytest.mark.slow),
        pytest.param(["mesh.data=2", "grpo.iterations=2"], marks=pytest.mark.slow),
        pytest.param(["mesh.sequence=2"], marks=pytest.mark.slow),
    ],
)
def test_a_mesh_gives_the_same_run(weft, mpirun, mesh):
    # Length earns too, or a step's loss may cancel to 0, which has no relative error.
    reward = grader("print(len(rollout['completion']) + ('7' in rollout['completion']))")
    command = [*TRAIN, reward, "grpo.beta=0.1", "eval.fraction=0.03", "train.steps=4", *mesh[1:]]
    command += ["optimizer.name=sgd", "optimizer.lr=0.1"]
    weft(*command, "run.dir=one")
    alone = seen()
    mpirun(2, weft.binary, *command, mesh[0], "run.dir=two")
    assert seen() == alone * 2  # and so only one rank ran the command
    assert column("two", "eval_reward") == column("one", "eval_reward")
    assert max(column("two", "logprob_gap")) <= 1e-5
    assert_matches("two", "one")


def test_a_failing_reward_saves_every_rank(weft, mpirun):
    reward = grader("print(index) if rollout['step'] < 3 else sys.exit(3)")
    result = mpirun(2, weft.binary, *TRAIN, reward, "train.steps=5", "run.dir=run", check=False)
    (error,) = errors(result.stderr)
    assert (result.returncode, "exited with status 3" in error) == (1, True)
    assert checkpoints("run")[-1].name.endswith("02")


def test_weft_data_shows_prompts_of_every_shape(weft):
    question, reply = {"role": "user", "content": "a?"}, {"role": "assistant", "content": "b"}
    records = [
        {"prompt": "a?", "answer": 4, "level": [1]},
        {"prompt": [question], "solution": "b"},
        {"messages": [question, reply]},
        {"question": "a?", "answer": "b"},
        {"input_ids": [5, 6]},
    ]
    write_records("prompts.jsonl", records)
    settings = ["model.config=model.json", "data.path=prompts.jsonl", "train.objective=grpo"]
    rows = json_lines(weft("data", *settings, "data.shuffle=false").stdout)
    assert [row["record"] for row in rows] == records
    assert [row["prompt"] for row in rows] == ["a?", *[[question]] * 3, None]
    assert [row["answer"] for row in rows] == [4, "b", "b", "b", None]
    assert rows[1]["input_ids"] == rows[2]["input_ids"] == rows[3]["input_ids"]
    assert {target for row in rows for target in row["targets"]} == {-100}
    shown = weft("data", *settings, "data.shuffle=false", "show=2").stdout
    assert "targets\na?\n" in shown
    assert shown.endswith("\n<|im_start|>assistant\n\n")


def test_mixed_and_held_out_prompts_keep_their_records(weft):
    for name in "12":
        write_records(f"{name}.jsonl", ({"prompt": f"{name}{i}", "of": name} for i in range(10)))
    mixture = "data.path=[{path: 1.jsonl, weight: 1}, {path: 2.jsonl, weight: 1}]"
    settings = [mixture, "eval.fraction=0.2", "train.epochs=1", "eval.every=0", "run.dir=run"]
    weft(*TRAIN, grader("print(index)"), *settings)
    for rollout in seen():
        assert rollout["prompt_ids"] == [int(digit) + 1 for digit in rollout["prompt"]]
        assert rollout["prompt"][0] == rollout["record"]["of"]
    train, held = ({r["prompt"] for r in seen() if r["split"] == s} for s in ("train", "eval"))
    assert (len(train), len(held), len(train | held)) == (16, 4, 20)


def test_a_long_prompt_is_counted_aloud(weft):
    write_records("prompts.jsonl", [{"prompt": "12"}, {"prompt": "123456"}])
    command = ["data", *PROMPTS, "data.path=prompts.jsonl", "data.seq_len=8", "data.shuffle=false"]
    cut, dropped = weft(*command), weft(*command, "data.overlong=drop")
    assert json_lines(cut.stdout)[1]["input_ids"][:4] == [5, 6, 7, 0]
    assert "cut to their ends" in cut.stderr
    assert (len(json_lines(dropped.stdout)), "dropped" in dropped.stderr) == (1, True)
    assert_refused(weft(*command, "data.overlong=error", check=False), 1, "line 2", "6 tokens")


@pytest.mark.parametrize(
    ("row", "words"),
    [
        ("1=;", "the answer is empty"),
        (";1", '"prompt" is empty'),
        ("1=;none", "has no number"),
        ("1=;1,5", "ends in 1,5,"),
        ("1=;so 1.25E+03", "ends in 1.25E+03,"),
    ],
)
def test_a_cell_that_would_teach_the_wrong_thing_is_refused(weft, row, words):
    Path("prompts.csv").write_text(f"prompt;answer\n2=;$1,250.5\n3=;Take-5, or 1,000\n{row}\n")
    command = ["data", *PROMPTS, "data.path=prompts.csv", "reward.match=last_number"]
    assert_refused(weft(*command, check=False), 1, "line 4", words)


def test_the_plan_says_what_it_leaves_out(weft):
    command = ["plan", "examples/grpo.yaml"]
    shown = weft(*command, cwd=ROOT).stdout.partition("Not counted")[2]
    assert "KV cache" in shown
    assert "grpo.beta" in shown
    assert "grpo.beta" not in weft(*command, "grpo.beta=0", cwd=ROOT).stdout
    assert "Not counted" not in weft(*command, "train.objective=lm", cwd=ROOT).stdout
    kept, plain = (
        json.loads(weft(*command, "plan.format=json", beta, cwd=ROOT).stdout)["memory"]
        for beta in ("grpo.beta=1", "grpo.beta=0")
    )
    assert kept["total"] - plain["total"] == kept["reference"] == kept["weights"]


def test_a_changed_answer_is_another_run(weft):
    command = [*TRAIN, "reward.match=exact", "data.path=prompts.jsonl", "run.dir=run"]
    write_records("prompts.jsonl", [{"prompt": "1=", "answer": 1}])
    weft(*command, "train.steps=1")
    write_records("prompts.jsonl", [{"prompt": "1=", "answer": 2}])
    assert_refused(weft(*command, "train.steps=2", check=False), 2, "data.path", "changed")


@pytest.mark.parametrize(
    ("settings", "status", "words"),
    [
        ([], 2, "needs a reward"),
        ([SEVENS, "reward.match=exact"], 2, "both decide the reward"),
        (["reward.pattern=("], 2, "reward.pattern is malformed"),
        (["reward.pattern=(a)(b)"], 2, "2 groups"),
        (["reward.command=python3 grade.py"], 2, "no shell"),
        ([SEVENS, "train.objective=lm"], 2, "no effect without train.objective=grpo"),
        ([SEVENS, "grpo.clip_high=0.3"], 2, "grpo.iterations=1"),
        ([SEVENS, "grpo.max_staleness=3"], 2, "without grpo.workers"),
        ([SEVENS, "reward.timeout=3"], 2, "without reward.command"),
        ([SEVENS, "grpo.iterations=2", "checkpoint.every=3"], 2, "multiple of grpo.iterations"),
        ([SEVENS, "grpo.max_tokens=32"], 2, "no room for a prompt"),
        ([SEVENS, "data.packing=concat"], 2, "data.packing=concat"),
        ([SEVENS, "data.path=synthetic"], 2, "no prompts"),
        ([SEVENS, "data.path=text.txt"], 1, "has no prompt"),
        ([SEVENS, "data.path=ids.jsonl"], 1, "outside the model's vocabulary"),
        (["reward.match=exact", "data.path=bare.jsonl"], 1, "bare.jsonl, line 1"),
    ],
)
def test_what_cannot_work_is_refused_before_the_run(weft, settings, status, words):
    write_records("bare.jsonl", [{"prompt": "1="}])
    assert_refused(weft(*TRAIN, *settings, "run.dir=run", check=False), status, words)
    assert not Path("run").exists()
