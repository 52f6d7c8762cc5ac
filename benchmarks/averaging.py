"""The time of an EMA's update, beside the usual ways."""

from functools import partial

import lowtide
import torch
from measuring import interleaved, mean_seconds, ratio, scaled, table, timed


def cast_then_lerp(shadows: list[torch.Tensor], weights: list[torch.Tensor], share: float) -> None:
    for shadow, weight in zip(shadows, weights, strict=True):
        shadow.lerp_(weight.float(), share)


PEERS = {
    "fp32": (torch.float32, "`_foreach_lerp_`", torch._foreach_lerp_),
    "bf16": (torch.bfloat16, "cast, then `lerp_`", cast_then_lerp),
}


def ema_time() -> str:
    shapes, rows = [*[(2048, 2048)] * scaled(32, 2), *[(2048,)] * 130], []
    for label, (dtype, peer_name, peer) in PEERS.items():
        model = torch.nn.ParameterList(torch.rand(shape).to(dtype) for shape in shapes)
        weights = [weight.detach() for weight in model]
        shadows = [weight.float().clone() for weight in weights]
        works = {"ours": lowtide.EMA(model).update, "peer": partial(peer, shadows, weights, 0.001)}
        times = interleaved(15, {name: partial(timed, work) for name, work in works.items()})
        ours, theirs = times["ours"], times["peer"]
        rows.append([label, mean_seconds(ours), peer_name, ratio(ours, theirs)])
    return table(["Weights", "Seconds of `update()`", "Peer", "Ratio"], rows)
