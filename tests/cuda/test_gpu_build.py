"""What nvcc made of the kernels, and the bundle. Neither needs a GPU."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from runs import ON_IDS, write_inputs

ROOT = Path(__file__).resolve().parents[2]
MODULE = Path(os.environ["WEFT_BUILD"], "lib", "libweft-cuda.so")

pytestmark = pytest.mark.skipif(not MODULE.exists(), reason="the GPU module needs nvcc")


def output(*command, **options):
    return subprocess.check_output(list(map(str, command)), text=True, **options)


@pytest.fixture(scope="module")
def cuobjdump():
    # The tools' folder is not this test's private cache.
    environment = {name: value for name, value in os.environ.items() if name != "XDG_CACHE_HOME"}
    found = subprocess.run(
        ROOT / "scripts/disassembler.sh", env=environment, text=True, stdout=subprocess.PIPE
    )
    if found.returncode != 0:
        pytest.skip("cuobjdump is not in this toolkit, and there is no micromamba to install it")
    path = f"{found.stdout.strip()}:{os.environ['PATH']}"
    return lambda *options: output("cuobjdump", *options, MODULE, env={"PATH": path})


def test_there_is_code_for_both_architectures_and_ptx_for_later_ones(cuobjdump):
    assert set(re.findall(r"sm_\d+", cuobjdump("--list-elf"))) == {"sm_80", "sm_90"}
    assert "sm_90" in cuobjdump("--list-ptx")


def test_no_kernel_spills_a_register(cuobjdump):
    usage = re.findall(
        r"Function (\S+):\s+REG:\d+ STACK:(\d+) .*LOCAL:(\d+)", cuobjdump("-res-usage")
    )
    assert len(usage) > 150
    assert [name for name, stack, local in usage if (stack, local) != ("0", "0")] == []


@pytest.mark.parametrize("architecture", ["sm_90", pytest.param("sm_80", marks=pytest.mark.slow)])
def test_attention_and_experts_use_the_tensor_cores(cuobjdump, architecture):
    tiled = r"Function (\S*(?:attention|query_gradient|key_gradient|grouped_matmul)I4bf16\S*):"
    names = set(re.findall(tiled, cuobjdump("-res-usage")))
    listing = cuobjdump("-sass", "-arch", architecture, "-fun", ",".join(names))
    functions = listing.split("Function : ")[1:]
    assert len(functions) == len(names) == 12
    for code in functions:
        for instruction in ("HMMA.16816.F32.BF16", "LDSM", "LDGSTS"):
            assert instruction in code, code.split()[0]


def test_the_bundle_is_small_and_runs_from_another_folder():
    archive = Path(output(ROOT / "scripts/bundle.sh").strip())
    assert archive.stat().st_size < 40e6
    Path("else where").mkdir()
    output("tar", "-xf", archive, "-C", "else where")
    top = Path("else where/weft-gpu").resolve()
    for program in ("bin/weft", "tests/cuda_kernels"):
        loaded = re.findall(r"(\S+) => (.*) \(", output("ldd", top / "build" / program))
        outside = {name.split(".")[0] for name, path in loaded if not path.startswith(str(top))}
        assert outside <= {"libc", "libm", "libresolv", "libgcc_s", "libstdc++"}
    write_inputs()
    output(
        top / "build/bin/weft",
        "train",
        *ON_IDS,
        "train.steps=2",
        "run.dir=run",
        "optimizer.name=soap",
    )
    assert Path("run/model").is_dir()
    # Its checks are whole: they are found, and run under the harness.
    harness = {"WEFT_CUDA_MODULE": str(MODULE.parents[1] / "tests/libcuda_harness.so")}
    output(top / "build/tests/cuda_beyond_the_table", env=harness)
    collect = ("-m", "pytest", "--collect-only", "-q", "tests/cuda/test_gpu_runs.py")
    assert "test_three_steps" in output(
        sys.executable, *collect, cwd=top, env={name: os.environ[name] for name in ("HOME", "PATH")}
    )
