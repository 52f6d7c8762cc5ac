"""Loads frozen weights onto a GPU twice. Runs the cases that its arguments name.

Values are checked on the CPU and written by copies, since a simulated GPU computes nothing.
"""

import copy
import gc
import json
import sys

import torch

MiB = 2**20
WIDTH = 1024


def load(seed=0, layers=4, dtype=torch.float32):
    """4 MiB a layer, as if read from a file."""
    torch.manual_seed(seed)
    model = torch.nn.Sequential(*(torch.nn.Linear(WIDTH, WIDTH) for _ in range(layers)))
    model.register_buffer("table", torch.randn(WIDTH, 8))
    return model.to(dtype)


def frozen(**options):
    return load(**options).requires_grad_(False).cuda()


def added_by(work):
    before = torch.cuda.memory_allocated()
    result = work()
    return result, round((torch.cuda.memory_allocated() - before) / MiB)


def is_same(model, expected):
    pairs = zip(model.state_dict().values(), expected.state_dict().values(), strict=True)
    return all(mine.is_cuda and mine.cpu().equal(theirs) for mine, theirs in pairs)


def validation():
    """Needs 64 MiB for each copy."""
    base, head = frozen(layers=16), torch.nn.Linear(WIDTH, 1).cuda()
    expected, batch = load(layers=16), torch.zeros(2, WIDTH).cuda()
    for _ in range(2):
        head(base(batch)).sum().backward()
        again = load(layers=16).eval().to("cuda")
        with torch.no_grad():
            again(batch)
        assert is_same(again, expected)
        again.cpu()
        assert is_same(base, expected)
    return True


def reload():
    first = frozen()
    second, added = added_by(lambda: load().cuda())
    assert is_same(second, load())
    assert all(weight.requires_grad for weight in second.parameters())
    return added if is_same(first, load()) else None


def reload_with_a_cast():
    first = load(dtype=torch.bfloat16).requires_grad_(False).to("cuda:0")
    second, added = added_by(lambda: load().to("cuda", torch.bfloat16))
    assert is_same(first, load(dtype=torch.bfloat16))
    assert second[0].weight.dtype == torch.bfloat16
    return added


def deep_copy():
    first = frozen()
    second, added = added_by(lambda: copy.deepcopy(first))
    assert is_same(second, load())
    return added


def in_inference_mode():
    first = frozen()
    with torch.inference_mode():
        second, added = added_by(lambda: load().cuda())
        assert second[0].weight.is_inference()
    assert not first[0].weight.is_inference()
    return added


def one_bit_apart():
    first, changed = load(), load()
    with torch.no_grad():
        first[1].weight[-1, -1], changed[1].weight[-1, -1] = 0.0, -0.0
    first.requires_grad_(False).cuda()
    second, added = added_by(changed.cuda)
    assert second[1].weight.detach().cpu()[-1, -1].signbit()
    return added


def writes():
    first, second = frozen(), load().cuda()
    ones, expected = torch.ones(WIDTH, WIDTH), load()
    first[0].weight.data.copy_(ones)
    with torch.cuda.stream(torch.cuda.Stream()):
        second[1].weight.data[:1].copy_(ones[:1])
    storage = first[2].weight.untyped_storage()  # as FSDP frees and fills its weights
    storage.resize_(0).resize_(ones.nbytes)
    first[2].weight.copy_(ones)
    assert all(first[i].weight.cpu().equal(ones) for i in (0, 2))
    assert second[1].weight.cpu().equal(torch.cat([ones[:1], expected[1].weight[1:]]))
    untouched = [(first, 1), (second, 0), (second, 2)]
    return all(model[i].weight.cpu().equal(expected[i].weight) for model, i in untouched)


def trained():
    first = load().cuda()
    return added_by(lambda: (load().cuda(), copy.deepcopy(first)))[1]


def exported():
    first = frozen()
    capsules = [torch.utils.dlpack.to_dlpack(layer.weight.detach()) for layer in first]
    return added_by(lambda: load().cuda())[1] if capsules else None


def held_back():
    class StaysOnTheCpu(torch.nn.Linear):
        def _apply(self, _convert):
            return self

    first, second = frozen(), load()
    second[0].__class__ = StaysOnTheCpu
    return [model[0].weight.device.type for model in (first, second.cuda())]


def on_a_side_stream():
    """It ends all sharing."""
    first = frozen()
    with torch.cuda.stream(torch.cuda.Stream()):
        return added_by(lambda: load().cuda())[1] if first else None


def captured():
    """It ends all sharing."""
    first, second = frozen(), load().cuda()
    assert on_a_side_stream() == 16
    address = torch._C._data_address(first[0].weight)
    with torch.cuda.graph(torch.cuda.CUDAGraph()):
        first[0].weight + 1
    assert first[0].weight.data_ptr() == address != second[0].weight.data_ptr()
    return added_by(lambda: load().cuda())[1]


if __name__ == "__main__":
    results = {}
    for name in sys.argv[1:]:
        results[name] = globals()[name]()
        gc.collect()
    print(json.dumps(results))
