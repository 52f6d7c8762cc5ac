"""Under `fit`, values from the data are real, and a size that rests on any other is doubted."""

import math

import pytest
import torch
from support.fitting import follow_values
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

pytestmark = pytest.mark.simulated
on_card = pytest.mark.on_card(4096)


def unknown(rows=8, columns=4):
    """A model's output."""
    return nn.Linear(4, columns).cuda()(torch.ones(rows, 4).cuda())


def from_data(device):
    labels = torch.tensor([[3, -100, 1, 1], [-100, -100, 0, 3]]).to(device)
    weights = torch.linspace(0, 1, 8, device=device).view(2, 4)
    mask = labels != -100
    table = torch.zeros(2, 6, dtype=torch.half, device=device)
    table[:, 1:5][mask] = weights[mask].half() * 2 + 1
    lengths = mask.sum(1)
    results = [
        *(table, lengths, mask.nonzero(), labels.masked_select(mask), labels.t().contiguous()),
        *labels.unique(return_inverse=True, return_counts=True),
        *(labels.unique(dim=1), labels[0].unique_consecutive(), labels[mask].bincount()),
        *(torch.arange(2, device=device).repeat_interleave(lengths), labels.clamp(min=0).cumsum(1)),
        *(functional.one_hot(lengths), functional.pad(lengths, (1, 0)), torch.where(mask, 1, 7)),
        *(torch.cat([weights, 1 - weights]).sort(0).values, labels % 3, 2**lengths, labels // 2),
        *(torch.isin(3, labels), torch.bucketize(2, lengths), torch.float_power(2, lengths)),
    ]
    scalars = [int(lengths.max()), bool(mask.all()), torch.equal(labels, labels.flip(0))]
    return [(one.dtype, one.tolist()) for one in results], scalars


@on_card
def test_what_comes_from_the_data_has_its_true_values():
    expected = from_data("cpu")
    doubts = follow_values()
    assert from_data("cuda") == expected
    assert from_data("cpu") == expected
    assert doubts() == []


def masked():
    outputs = unknown()
    return len(outputs[outputs > 0]) == 32


def masked_by_both():
    is_labelled = (torch.arange(8) < 3).cuda()
    return len(torch.where(is_labelled & (unknown()[:, 0] > 0))[0]) == 3


def masked_by_the_opposite():
    return len((~(unknown() > 0)).nonzero()) == 32


def large_mask():
    outputs = unknown(2**14, 2**12)
    return len(outputs[outputs > 0]) == 2**26


def distinct():
    return len(unknown()[:, 0].long().unique()) == 8


def distinct_choices():
    return unknown().argmax(1).unique().tolist() == [0, 1, 2, 3]


def cropped():
    end = unknown().argmax()
    return len(unknown()[:end]) == 8


def scratch(rows):
    return torch.zeros(rows, 4, device="cuda")


def sized_in_a_helper():
    return scratch(rows=int(unknown().abs().max().item())) is not None


class Pruner:
    def measure(self):
        self.kept = int(unknown().abs().max().item())

    def prune(self, outputs):
        return outputs.topk(self.kept)


def sized_in_another_method():
    Pruner().measure()
    return True


def chosen_module():
    experts = nn.ModuleList(nn.Linear(4, 4) for _ in range(4)).cuda()
    return experts[unknown()[0].argmax().item()](unknown()) is not None


def suppressed():
    from torchvision.ops import nms

    return len(nms(unknown().detach(), unknown()[:, 0].detach(), 0.5)) == 8


def counted():
    count = int((unknown() > 0).sum().item())
    return len(torch.empty(count, 3, device="cuda")) == 32


def count_of(outputs):
    return (outputs > 0).sum().item()


def counted_in_a_helper():
    return len(torch.zeros(count_of(unknown()))) == 32


def sliced_by_a_tensor():
    count = (unknown()[:, 0] > 0).sum()
    return len(unknown()[:count]) == 8


def masked_on_the_host():
    outputs = unknown()
    keep = (outputs[:, 0] > 0).cpu()
    return len(outputs[keep]) == 8


def optional_expert():
    expert, outputs = nn.Linear(4, 9).cuda(), unknown()
    if (outputs > 0).any():
        outputs = expert(outputs)
    return outputs.shape[1] == 9


def routed():
    sizes = unknown().topk(2).indices.flatten().bincount(minlength=4).tolist()
    return sum(map(len, unknown(16).split(sizes))) == 16


def routed_by_slices():
    tokens, start = unknown(), 0
    for end in unknown().argmax(1).bincount(minlength=4).cumsum(0).cpu().numpy():
        rows, start = tokens[start:end], end
    return rows is not None


def sized_by_a_float():
    size = int(unknown().abs().sum().item() * 100)
    return torch.empty(size, device="cuda") is not None


def repeated():
    return unknown().repeat_interleave(unknown().argmax(1), dim=0) is not None


def costly_if_the_loss_is_high():
    if unknown().mean().item() > 2:
        torch.empty(2**20, device="cuda")
    return True


def costly_in_a_helper():
    loss = unknown().mean().item()
    if loss > 2:
        scratch(2**20)
    return True


def stacked():
    outputs = unknown()
    return torch.stack([outputs] * outputs.argmax().item()) is not None


def masked_by_a_large_copy():
    outputs = unknown(2**16)
    return outputs[outputs.detach().cpu() > 0.5] is not None


def packed():
    outputs = unknown()
    lengths = (outputs != 0).sum(1).cpu()
    return len(nn.utils.rnn.pack_padded_sequence(outputs, lengths, batch_first=True).data) == 32


def until_it_converges():
    turns = 0
    while True:
        turns += 1
        if unknown().abs().max() < 1e-3:
            break
    return turns > 1


def written_by_an_extension():
    import ctypes

    counts = torch.zeros(8, dtype=torch.long, device="cuda")
    assert ctypes.CDLL("libcuda.so.1").cuLaunchKernel() == 0
    return len(counts.nonzero()) == 8


def changed_by_an_unknown():
    total = torch.zeros(8, device="cuda")
    total += unknown()[:, 0].detach()
    return len(total.nonzero()) == 8


DOUBTS = {
    **dict.fromkeys(
        [masked, masked_by_both, masked_by_the_opposite, large_mask, suppressed], ("nonzero", True)
    ),
    **dict.fromkeys([written_by_an_extension, changed_by_an_unknown], ("nonzero", True)),
    **dict.fromkeys(
        [counted, counted_in_a_helper, sliced_by_a_tensor, masked_on_the_host], ("size", True)
    ),
    **dict.fromkeys([routed, routed_by_slices, sized_by_a_float], ("size", False)),
    **dict.fromkeys([sized_in_a_helper, sized_in_another_method, chosen_module], ("size", False)),
    **dict.fromkeys([distinct, distinct_choices], ("unique", True)),
    **dict.fromkeys([stacked, masked_by_a_large_copy], ("size", False)),
    **dict.fromkeys([cropped, packed], ("size", True)),
    optional_expert: ("branch", True),
    **dict.fromkeys([costly_if_the_loss_is_high, costly_in_a_helper], ("branch", False)),
    repeated: ("repeat_interleave", False),
    until_it_converges: ("loop", False),
}


@on_card
@pytest.mark.parametrize("case", DOUBTS)
def test_a_size_that_rests_on_unknown_values_is_bounded_or_called_a_guess(case):
    doubts = follow_values()
    assert case()
    assert doubts() == [DOUBTS[case]]


@on_card
def test_the_best_case_takes_the_least():
    follow_values(assumes_least=True)
    outputs = unknown()
    assert len(outputs[outputs > 0]) == 1
    assert not optional_expert()


@on_card
def test_logging_and_checks_raise_no_doubt_and_pass():
    doubts = follow_values()
    outputs, labels = unknown(), torch.arange(8).cuda() % 4
    loss = functional.cross_entropy(outputs, labels)
    assert torch.isfinite(outputs).all()
    assert not loss.isnan()
    assert not (outputs[:, 0] > outputs[:, 1]).any()
    if not torch.allclose(outputs, outputs.clone()) or not math.isfinite(loss.item()):
        raise ValueError
    if (outputs > 1e4).any():
        raise ValueError

    correct = (outputs.argmax(1) == labels).sum().item()
    predictions, best = outputs.argmax(1).cpu(), math.inf
    names = ["abcd"[index] for index in predictions.tolist()]
    hits = [predictions[row] == 0 for row in range(len(predictions))]
    scores = outputs.detach().cpu().numpy()
    hits += [scores[:, column, None] for column in (scores > 0).any(0).nonzero()[0]]
    hits += [predictions[: predictions[0]].view(-1, 1)]
    torch.save(outputs, "outputs.pt")
    if loss.item() < best:
        best = float(loss.detach())
    print(f"{outputs} {loss:.2f} {correct / labels.size(0)} {names} {hits} {best}")
    assert doubts() == []


@on_card
@pytest.mark.parametrize("tokens", [1, 8])
def test_no_expert_is_skipped_for_want_of_tokens(tokens):
    doubts = follow_values()
    expert, choices, ran = nn.Linear(4, 4).cuda(), unknown(tokens).topk(2).indices, []
    for index in range(4):
        mask = (choices == index).any(1)
        if mask.sum().item() > 0:
            ran.append(expert(unknown()))
        if not mask.any():
            continue
        ran.append(index)
    assert (len(ran), doubts()) == (8, [("branch", True)])


def draw_bar(share, names):
    return "".join("=" for _ in range(int(share))) + names[: int(share)]


@on_card
def test_a_made_up_value_ends_no_work_early_and_holds_up_none():
    doubts = follow_values()
    model, steps = nn.Linear(4, 512**2).cuda(), 0
    nn.init.trunc_normal_(model.weight)
    for _ in range(3):
        loss = unknown().mean().item()
        assert draw_bar(loss, "abc")
        if loss < 2:
            break
        steps += 1
    for _ in range(120):
        if unknown(1, 99).argmax().item() == 2:
            break
        steps += 1
    assert steps == 123

    def closure():
        (loss := model(torch.ones(4).cuda()).sum()).backward()
        return loss

    optimizer = torch.optim.LBFGS(model.parameters(), max_iter=5)
    optimizer.step(closure)
    assert len(optimizer.state[model.weight]["old_dirs"]) == 4
    assert doubts() == []


@on_card
def test_a_sparse_gradient_keeps_its_distinct_rows():
    doubts = follow_values()
    table = nn.Embedding(99, 8, sparse=True).cuda()
    table(torch.arange(64).cuda() % 48).sum().backward()
    assert table.weight.grad.coalesce().values().shape == (48, 8)
    assert doubts() == []


def transforms(device):
    signal = torch.ones(4, 2**16, device=device, requires_grad=True)
    spectrum = torch.stft(signal, 512, window=torch.ones(512, device=device), return_complex=True)
    square = torch.eye(512, device=device) * 2
    results = [spectrum, torch.fft.irfft(spectrum), square.inverse(), *torch.linalg.qr(square)]
    results += [*torch.linalg.svd(square), *torch.linalg.eigh(square), square.det()]
    results += [torch.linalg.cholesky(square), torch.linalg.solve(square, square[0])]
    results += torch.autograd.grad(spectrum.abs().sum(), signal)
    small = (torch.eye(2, device=device) * 2).inverse().tolist()
    return [(one.shape, one.dtype, one.device.type == device) for one in results], small


@on_card
def test_fourier_transforms_and_linear_algebra_give_their_shapes():
    expected, doubts = transforms("cpu"), follow_values()
    assert transforms("cuda") == expected
    assert doubts() == []


def train(kind):
    torch.manual_seed(0)
    if kind == "convolutions":
        layers = [nn.Conv2d(3, 32, 3), nn.BatchNorm2d(32), nn.ReLU(True), nn.MaxPool2d(2)]
        model = nn.Sequential(*layers, nn.Conv2d(32, 8, 3)).to(memory_format=torch.channels_last)
        inputs = torch.randn(16, 3, 64, 64).to(memory_format=torch.channels_last)
    else:
        layers = [nn.TransformerEncoderLayer(256, 4, batch_first=True) for _ in range(2)]
        model, inputs = nn.Sequential(nn.Embedding(999, 256), *layers), torch.randint(999, (8, 256))
    model.cuda()
    optimizer = torch.optim.AdamW(model.parameters(), fused=kind == "fused")
    for _ in range(3):
        with torch.autocast("cuda", enabled=kind != "fused"):
            call = (
                model
                if kind != "checkpointed"
                else lambda x: checkpoint(model, x, use_reentrant=False)
            )
            outputs = call(inputs.cuda())
            loss = (outputs + 2 * outputs).float().square().mean()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
        optimizer.zero_grad()
    outputs.transpose(0, 1).cpu()
    stats = torch.cuda.memory_stats()
    return [
        stats[f"{name}_bytes.all.{figure}"]
        for name in ("allocated", "reserved")
        for figure in ("peak", "allocated")
    ]


def train_with_values(kind):
    follow_values()
    return train(kind)


@pytest.mark.usefixtures("fork_server")
@pytest.mark.parametrize("kind", ["convolutions", "attention", "checkpointed", "fused"])
def test_following_values_changes_no_allocation(kind, card):
    assert card().call(train_with_values, kind) == card().call(train, kind)


@on_card
def test_a_loss_scaler_skips_no_step():
    follow_values()
    model, scaler = nn.Linear(4, 4).cuda(), torch.amp.GradScaler()
    optimizer = torch.optim.Adam(model.parameters())
    for _ in range(2):
        scaler.scale(model(unknown()).sum()).backward()
        scaler.step(optimizer)
        scaler.update()
    assert optimizer.state[model.weight]["step"] == 2
    assert scaler.get_scale() == 2**16


@on_card
def test_large_weights_take_no_ram_on_their_way_to_the_card_and_back():
    from lowtide.probe.linux import anonymous_bytes

    follow_values()
    unknown()
    before = anonymous_bytes()
    model = nn.Sequential(nn.Linear(2**13, 2**13), nn.Embedding(2**13, 2**13))
    assert anonymous_bytes() - before < 2**24
    assert model.cuda().cpu()
    assert anonymous_bytes() - before < 2**24
    assert torch.randn(2**20).std() > 0.9  # data is left as it is
