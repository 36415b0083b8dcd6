"""Counts the instructions in the main loop of the prefill kernel on AMD cards, under hipsim.

Usage: python3 bench/prefill_counts.py [--build FOLDER] [--product NAME] [TARGET...]

Two products differ only in the length of their rows, so the difference is whole turns of the loop. The
figures are counts, not speeds.
"""

import argparse
from dataclasses import dataclass
from pathlib import Path

from simulated_run import run_once, vector_instructions

TARGETS = ["gfx1031", "gfx1100", "gfx1201"]
# Of the weights in Qwen2.5-7B's layers at Q4_K_M, where half of V and down are Q6_K.
SHARES = {"Q4_K": 0.85, "Q6_K": 0.15}


@dataclass(frozen=True)
class Counts:
    products: float  # WMMA, or dot4 on a card without it.
    others: float  # Vector arithmetic, global memory and LDS.
    lds_accesses: float
    bank_conflicts: float  # Extra cycles.

    @property
    def others_per_product(self) -> float:
        return self.others / self.products

    @property
    def share_of_products(self) -> float:
        return self.products / (self.products + self.others)


def count(build: Path, target: str, weight_type: str, product: str | None = None) -> Counts:
    def whole_launch(columns: int) -> list[int]:
        # On so small a card no launch splits the columns.
        case = f"loop columns={columns} {weight_type}"
        run = run_once(build, f"{target}:cus=2", case, ["--product", product] if product else [])
        (kernel,) = (kernel for name, kernel in run.kernels.items() if name.startswith("gemm_"))
        products = sum(
            n for name, n in kernel["by_mnemonic"].items() if name.startswith(("v_wmma", "v_dot4"))
        )
        others = vector_instructions(kernel) - products
        return [kernel["waves"], products, others, kernel["by_class"]["lds"], kernel["lds_bank_conflicts"]]

    more_waves, *counts = (b - a for a, b in zip(whole_launch(256), whole_launch(512), strict=True))
    if more_waves != 0:
        raise RuntimeError(f"the two launches on {target} have different grids")
    return Counts(*counts)


def count_all(build: Path, target: str, product: str | None = None) -> dict[str, Counts]:
    """For each type, and for their mix."""
    counts = {name: count(build, target, name, product) for name in SHARES}
    fields = vars(counts["Q4_K"])
    mixed = {key: sum(SHARES[name] * vars(counts[name])[key] for name in SHARES) for key in fields}
    return counts | {"Q4_K_M": Counts(**mixed)}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--build", type=Path, default=Path(__file__).resolve().parents[1] / "build")
    parser.add_argument("--product", help="a choice of `ruddle tune`, in place of the default")
    parser.add_argument("targets", nargs="*", metavar="TARGET", default=TARGETS)
    arguments = parser.parse_args()

    print("| Target | Weights | Others a product | Share of products | Bank conflicts an LDS access |")
    print("|---|---|---|---|---|")
    for target in arguments.targets:
        for name, counts in count_all(arguments.build.resolve(), target, arguments.product).items():
            conflicts = counts.bank_conflicts / counts.lds_accesses
            cells = f"{counts.others_per_product:.2f} | {counts.share_of_products:.1%} | {conflicts:.2f}"
            print(f"| {target} | {name} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
