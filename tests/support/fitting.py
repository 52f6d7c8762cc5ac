"""Runs `lowtide fit`, or only the part that tracks tensors' values, in the test's own process."""

import json

from support.harness import lowtide


def fit(*arguments, expect, **options):
    """The JSON report. `expect` is the exit code."""
    result = lowtide("fit", "--format=json", *map(str, arguments), **options)
    assert result.stdout, result.stderr
    report = json.loads(result.stdout)
    assert result.returncode == expect, report["fit"]
    assert report["fits"] is [True, False, None][expect]
    return report


def follow_values(*, assumes_least=False):
    """Call it on a simulated card. Returns a function that takes the doubts so far, each as its
    operation and whether it is bounded."""
    import torch
    from lowtide.probe.fit import doubts, operators, reads, shadows, shapes

    known, found = shadows.Shadows(torch), doubts.Doubts(lambda: None)
    operators.Operators(
        torch,
        known,
        reads.Reads(torch, known, found, lambda: 0, assumes_least=assumes_least),
        shapes.DynamicShapes(torch, known, found, assumes_least=assumes_least),
    ).install()
    return lambda: [(doubt["operation"], doubt["bounded"]) for doubt in found.all()]
