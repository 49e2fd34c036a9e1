"""reward.command: what it is told, and what becomes of a run when it misbehaves."""

import signal
from pathlib import Path

import pytest
from policies import SEVENS, TRAIN, grader, outcome, seen
from runs import assert_refused, checkpoints, metrics, started, wait_until, write_records

SAME_AS_SEVENS = "print(json.dumps({'reward': int('7' in rollout['completion'])}))"
# Leaves a grandchild, and says when both are there.
HANG = "(c := os.fork()) and open('ids', 'w').write(f'{os.getpid()} {c}'); time.sleep(999)"


def assert_all_ended():
    def is_running(process):
        try:
            return Path(f"/proc/{process}/stat").read_text().split()[2] != "Z"
        except OSError:
            return False

    class Nobody:
        poll = staticmethod(lambda: None)

    wait_until(lambda: not any(map(is_running, Path("ids").read_text().split())), Nobody)


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("sys.exit(3)", "exited with status 3"),
        ("os.kill(os.getpid(), 9)", "killed by signal 9"),
        ("index and print(1)", "15 rewards for 16"),
        ("print('1\\n1')", "more than a line for each"),
        ("print('\\x1b[2J good')", "?[2J good"),
        ("print('NaN')", "not a finite number"),
        ("print(1e200)", "a reward of 1e+200"),
        ("[print('1' * 9999, end='') for _ in iter(int, 1)]", "a line of more than"),
    ],
)
def test_a_failing_command_is_reported_and_the_run_is_saved(weft, fault, words):
    reward = grader(f"{SAME_AS_SEVENS} if rollout['step'] < 2 else {fault}")
    assert_refused(weft(*TRAIN, reward, "run.dir=run", check=False), 1, "step 2", words)
    assert (len(metrics("run")), len(checkpoints("run"))) == (1, 1)


def test_a_mended_command_resumes_the_same_run(weft):
    command = [*TRAIN, "train.steps=4"]
    reward = grader(f"{SAME_AS_SEVENS} if rollout['step'] < 3 else sys.exit(3)")
    assert_refused(weft(*command, reward, "run.dir=run", check=False), 1, "step 3")
    weft(*command, grader(SAME_AS_SEVENS), "run.dir=run")
    weft(*command, SEVENS, "run.dir=whole")
    assert outcome("run") == outcome("whole")


def test_a_missing_program_is_named(weft):
    assert_refused(weft(*TRAIN, "reward.command=./nowhere", check=False), 1, "nowhere")


def test_a_command_that_hangs_is_ended_with_its_children(weft):
    Path("hang.sh").write_text("echo $$ > ids; sleep 999 & echo $! >> ids; wait")
    result = weft(*TRAIN, "reward.command=[sh, hang.sh]", "reward.timeout=1", check=False)
    assert_refused(result, 1, "had not ended after 1 s", "reward.timeout")
    assert_all_ended()


def test_a_stop_does_not_wait_for_the_command(weft):
    with started(weft, *TRAIN, grader(HANG)) as process:
        assert wait_until(lambda: Path("ids").exists() and Path("ids").read_text(), process)
        process.send_signal(signal.SIGTERM)
        assert process.wait(60) == 128 + signal.SIGTERM
    assert_all_ended()


def test_text_is_only_data_to_the_command(weft):
    text = "$(touch owned); `touch owned` \"'\n\u2028\0é"
    write_records("prompts.jsonl", [{"prompt": text, "answer": text, "note": {"a": text}}])
    reward = grader("print(index)", before="assert 'secret' not in os.environ.values()")
    reward = reward.replace("]", ", '$(touch owned), x']")
    settings = ["model.config=model.json", "tokenizer.path=null", "data.path=prompts.jsonl"]
    settings += ["data.seq_len=64", "train.steps=1"]
    weft(*TRAIN, reward, *settings, env={"WEFT_TOKEN": "secret", "WEFT_RELOAD_TOKEN": "secret"})
    assert Path("seen.jsonl").read_text().isascii()
    told = [(r["prompt"], r["answer"], r["record"]["note"], r["group"], r["step"]) for r in seen()]
    assert told == [(text, text, {"a": text}, 0, 1)] * 4
    assert not Path("owned").exists()
