"""Measures the EMA and validation beside the usual ways. It needs 8 GiB of memory and of disk."""

import json
from functools import partial

import lowtide
import torch
from measuring import compare, output_of, run_parts, timed
from support.harness import job as test_job


def update() -> None:
    """256 Mi weights in 324 tensors."""
    shapes = [*[(2048, 2048)] * 64, *[(2048,)] * 260]
    for dtype in (torch.float32, torch.bfloat16):
        model = torch.nn.ParameterList(torch.rand(shape, dtype=dtype) for shape in shapes)
        weights = [weight.detach() for weight in model]
        shadows = [weight.float().clone() for weight in weights]
        peers = {"_foreach_lerp_": partial(torch._foreach_lerp_, shadows, weights, 0.001)}
        if dtype is torch.bfloat16:
            peers = {"cast, then lerp_": partial(cast_then_lerp, shadows, weights)}
        works = {"lowtide": lowtide.EMA(model).update, **peers}
        works["lowtide, bf16 shadow"] = lowtide.EMA(model, dtype=torch.bfloat16).update
        print(f"{dtype} weights")
        compare(30, {name: partial(timed, work) for name, work in works.items()}, "lowtide")


def cast_then_lerp(shadows: list[torch.Tensor], weights: list[torch.Tensor]) -> None:
    for shadow, weight in zip(shadows, weights, strict=True):
        shadow.lerp_(weight.float(), 0.001)


def show_memory(*arguments: str) -> None:
    for name, figure in json.loads(
        output_of(*test_job("checkpoint/finetuning"), *arguments)
    ).items():
        print(f"{name:50} {figure}")


def memory() -> None:
    show_memory("averaging", "1024")


def sd3() -> None:
    show_memory("sd3", "12", "8")


def sdxl() -> None:
    show_memory("sdxl", "96", "10")


if __name__ == "__main__":
    run_parts(__doc__, [update, memory, sd3, sdxl])
