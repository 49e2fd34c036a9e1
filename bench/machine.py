"""What the benchmarks run on."""

import os
import re
from pathlib import Path


def physical_cores() -> int:
    cpus = Path("/sys/devices/system/cpu")
    siblings = (cpus / f"cpu{cpu}/topology/thread_siblings_list" for cpu in os.sched_getaffinity(0))
    return len({path.read_text() if path.exists() else path for path in siblings})


def cpu_fields() -> dict[str, str]:
    return dict(re.findall(r"^(\w[\w ]*?)\s*: (.*)$", Path("/proc/cpuinfo").read_text(), re.M))


def processor() -> str:
    fields = cpu_fields()
    if not fields.keys() >= {"model name", "cpu family", "model"}:
        return os.uname().machine
    return f"{fields['model name']} (family {fields['cpu family']}, model {fields['model']})"


def has_instructions(flag: str) -> bool:
    return flag in cpu_fields().get("flags", "").split()


def held_to_avx2() -> dict[str, str]:
    """The environment that keeps Weft, PyTorch and each of its libraries from anything wider."""
    return {
        "WEFT_ISA": "avx2",
        "ATEN_CPU_CAPABILITY": "avx2",  # which torch.compile follows too
        "MKL_ENABLE_INSTRUCTIONS": "AVX2",
        "ONEDNN_MAX_CPU_ISA": "AVX2",
        "OPENBLAS_CORETYPE": "Zen" if "AMD" in cpu_fields().get("vendor_id", "") else "Haswell",
    }
