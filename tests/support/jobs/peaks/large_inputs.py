"""Jobs in which a rare input is far larger than the rest. Usage: large_inputs.py NAME [mended]"""

import random
import resource
import sys
import time
from collections import UserDict

import torch
from torch import nn
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader, Dataset

MENDED = sys.argv[2:] == ["mended"]
BATCH, BATCHES, LONG_BATCH, WORDS = 8, 40, 30, 2000
torch.manual_seed(0)
torch.set_num_threads(1)
model = nn.Sequential(nn.Embedding(WORDS, 4), nn.Linear(4, WORDS))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)


def texts(longest=1200, at=LONG_BATCH):
    found = [torch.randint(1, WORDS, (20 + index % 12,)) for index in range(BATCH * BATCHES)]
    found[(at - 1) * BATCH + 3] = torch.randint(1, WORDS, (longest,))
    return found


def step(ids):
    loss = nn.functional.cross_entropy(model(ids).flatten(0, 1), ids.flatten(), ignore_index=0)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    time.sleep(0.02)


def collate(rows):
    rows = sorted(rows, key=len)
    ids = pad_sequence(rows, batch_first=True)  # culprit of padded first_batch killed refused
    return ids.contiguous()


def by_total_size(rows, max_tokens=BATCH * 32):
    batches = [[]]
    for index, row in enumerate(rows):
        longest = max(len(rows[other]) for other in [*batches[-1], index])
        if batches[-1] and longest * (len(batches[-1]) + 1) > max(max_tokens, len(row)):
            batches.append([])
        batches[-1].append(index)
    return batches


def padded(rows=None):
    rows, tokens = rows or texts(), 0
    batching = {"batch_sampler": by_total_size(rows)} if MENDED else {"batch_size": BATCH}
    for ids in DataLoader(rows, collate_fn=collate, **batching):
        step(ids)
        tokens += int(ids.sum())
    print(tokens)


def first_batch():
    padded(texts(at=2))


def killed():
    padded(texts(6000))


def refused():
    step(collate(texts()[:BATCH]))
    with open("/proc/self/statm") as sizes:
        limit = int(sizes.read().split()[0]) * resource.getpagesize() + (300 << 20)
    resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
    padded(texts(20000))


class Collator:
    pad_token_id = 0

    def __call__(self, rows):
        filler = self.pad_token_id
        longest = max(map(len, rows))
        ids = torch.full((len(rows), longest), filler)  # culprit of dicts_from_workers
        for index, row in enumerate(rows):
            ids[index, : len(row)] = row
        return UserDict(input_ids=ids, labels=torch.zeros(len(rows)))


def dicts_from_workers():
    def one_ahead(loader):
        batches = iter(loader)
        current = next(batches)
        for coming in batches:
            yield current
            current = coming
        yield current

    for batch in one_ahead(DataLoader(texts(), BATCH, collate_fn=Collator(), num_workers=2)):
        step(batch["input_ids"])


class Documents(Dataset):
    def __len__(self):
        return BATCHES

    def __getitem__(self, index):
        length = 9000 if index == LONG_BATCH - 1 else 200 + index % 12
        return torch.randint(1, WORDS, (length,)), index  # culprit of one_at_a_time


def one_at_a_time():
    for ids, _ in DataLoader(Documents()):
        step(ids)


def batches_of(rows):
    for start in range(0, len(rows), BATCH):
        yield pad_sequence(rows[start : start + BATCH], True)  # culprit of no_loader no_backward


def no_loader():
    for ids in batches_of(texts()):
        step(ids)


@torch.no_grad()
def no_backward():
    for ids in batches_of(texts()):
        model(ids).softmax(-1)
        time.sleep(0.04)


# Healthy


def ordinary_lengths():
    lengths = random.Random(0).choices(range(30, 600), k=2 * BATCHES)
    padded([torch.randint(1, WORDS, (length,)) for length in [9] * 4 * BATCH + lengths])


def curriculum():
    padded([torch.randint(1, WORDS, (n,)) for n in [20] * 20 * BATCH + [500] * 12 * BATCH])


globals()[sys.argv[1]]()
