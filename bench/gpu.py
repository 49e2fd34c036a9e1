"""Times Weft and PyTorch (compiled, with flash attention) on one GPU, in turns and in bf16."""

import argparse
import contextlib
import sys
import tempfile
from pathlib import Path

from trainers import Peer, Weft
from workloads import GPU_WORKLOADS


class WeftOnGpu(Weft):
    def settings(self) -> dict[str, object]:
        # One pass, as the peer takes, whatever memory that leaves free.
        on_gpu = {"run.device": "cuda", "model.precision": "bf16"}
        return super().settings() | on_gpu | {"train.micro_batch_size": self.workload.rows}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--weft", type=Path, required=True, help="the command to time")
    parser.add_argument("--workload", choices=GPU_WORKLOADS, default="half-billion")
    parser.add_argument("--rounds", type=int, default=3, help="turns for each trainer (default 3)")
    arguments = parser.parse_args()
    workload, threads = GPU_WORKLOADS[arguments.workload], 8
    with tempfile.TemporaryDirectory(prefix="weft-bench-") as temporary:
        folder = Path(temporary)
        workload.write(folder)
        weft = WeftOnGpu(workload, folder, threads, arguments.weft)
        peer = Peer(arguments.workload, folder, threads, Path(sys.executable), "compiled")
        with contextlib.closing(peer):
            for _ in range(arguments.rounds):
                weft.take_turn()
                peer.take_turn()
    rates = [
        f"{name} {workload.tokens / trainer.step_seconds:,.0f} tokens/s "
        f"({workload.flops / trainer.step_seconds / 1e12:,.0f} TFLOP/s)"
        for name, trainer in [("Weft", weft), ("PyTorch", peer)]
    ]
    print(f"{peer.step_seconds / weft.step_seconds:.2f}x: {', '.join(rates)}")


if __name__ == "__main__":
    main()
