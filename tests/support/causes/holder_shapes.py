"""Small jobs that each keep memory in another way. `# adds` marks the line that must be named.

They are run by jobs/monitor/take_censuses.py, whose `steps()` takes censuses as it counts to 24.
`block()` is a new tensor of 1 MiB, and `loss()` trains a model and returns a loss with its graph.
"""

import textwrap
from dataclasses import dataclass, field

MiB = 1 << 20


@dataclass
class Shape:
    path: str  # of the holder, less "__main__."
    source: str
    fields: dict = field(default_factory=dict)  # of the holder, or of its addition
    other: str = ""  # the module `other`
    census: str = "step"  # or "deep", "garbage", "worker" or "no steps"

    def __post_init__(self):
        self.source, self.other = textwrap.dedent(self.source), textwrap.dedent(self.other)


CONTAINERS = {
    "append": Shape(
        "kept",
        """
        kept = []
        kept.append(block())
        for step in steps():
            kept.append(  # adds
                block()
            )
        """,
        {"how": "item", "target": "kept", "value": "block()", "bytes": 25 * MiB},
    ),
    "one of two keys": Shape(
        "job.scores['errors']",
        """
        class Job:
            def __init__(self):
                self.scores = {"means": [], "errors": []}
            def validate(self):
                error = block()
                self.scores["means"].append(error.mean())
                self.scores["errors"].append(error.numpy())  # adds
        job = Job()
        for step in steps():
            job.validate()
        """,
        {"item_kind": "numpy.ndarray", "bytes": 24 * MiB},
    ),
    "any key": Shape(
        "store[*]",
        """
        store = {name: [] for name in "abcdefgh"}
        for step in steps():
            for name in store:
                store[name].append(block()[:65536].clone())  # adds
        """,
        {"instances": 8, "items": 8 * 24, "bytes": 48 * MiB},
    ),
    "setdefault": Shape(
        "by_class",
        """
        by_class = {}
        for step in steps():
            by_class.setdefault(step % 20, []).append(block())  # adds
        """,
    ),
    "setitem": Shape(
        "cache",
        """
        cache = {}
        cache["version"] = 2
        for step in steps():
            found = cache.get(step) or block()
            cache[step] = found  # adds
        """,
        {"how": "key", "target": "cache"},
    ),
    "plus equals": Shape(
        "rows",
        """
        rows = []
        for step in steps():
            rows += [block()]  # adds
        """,
        {"how": "item", "value": "block()"},
    ),
    "cat": Shape(
        "outputs",
        """
        outputs = None
        for step in steps():
            new = block()
            if outputs is None:
                outputs = new
            else:
                outputs = torch.cat([outputs, new])  # adds
        """,
        {"how": "join", "value": "new"},
    ),
    "parameter": Shape(
        "main.<locals>.history",
        """
        def note(into, value):
            into.append(value)  # adds
        def count(history):
            history.append(block())
        def log(entries):
            note(value=block(), into=entries)
        def main():
            history = []
            for step in steps():
                log(history)
                count([])
        main()
        """,
    ),
    "alias": Shape(
        "state.seen",
        """
        class State: pass
        state = State()
        state.seen = []
        def remember():
            bucket = state.seen
            bucket.append(block())  # adds
        for step in steps():
            remember()
        """,
    ),
    "handed to a class": Shape(
        "shared",
        """
        import other
        shared = []
        logger = other.Logger(shared)
        for step in steps():
            logger.log(block())
        """,
        other="""
        class Logger:
            def __init__(self, sink):
                self.sink = sink
            def log(self, value):
                self.sink.append(value)  # adds
        """,
    ),
    "another module's global": Shape(
        "other.SEEN",
        """
        import other
        for step in steps():
            other.see(block())
        """,
        other="""
        SEEN = []
        def see(value):
            SEEN.append(value)  # adds
        """,
    ),
    "like attributes of two classes": Shape(
        "images.items",
        """
        class Names:
            def __init__(self): self.items = []
            def add(self, item): self.items.append(item)
        class Images:
            def __init__(self): self.items = []
            def add(self, item): self.items.append(item)  # adds
        class Labels(Names):
            def add(self, item): self.items.append(item)
        names, images, labels = Names(), Images(), Labels()
        for step in steps():
            names.add("a"), images.add(block()), labels.add(step)
        """,
    ),
    "the running loop": Shape(
        "kept",
        """
        kept = []
        for step in range(2):
            kept.append(block())
        for step in steps():
            kept.append(block())  # adds
        for step in range(0):
            kept.append(block())
        """,
    ),
    "closure": Shape(
        "log.<closure>.seen",
        """
        def make():
            seen = []
            def log(value):
                seen.append(value)  # adds
            return log
        log = make()
        for step in steps():
            log(block())
        """,
    ),
    "default": Shape(
        "log.__defaults__",
        """
        def log(value, seen=[]):
            seen.append(value)  # adds
        for step in steps():
            log(block())
        """,
    ),
    "class attribute": Shape(
        "Sample.every",
        """
        class Sample:
            every = []
            def __init__(self):
                self.data = block()
                self.every.append(self)  # adds
        for step in steps():
            Sample()
        """,
    ),
    "attribute of a function": Shape(
        "load.cache",
        """
        def load(key):
            load.cache[key] = block()  # adds
        load.cache = {}
        for step in steps():
            load(step)
        """,
    ),
    "meters": Shape(
        "meters[*].values",
        """
        class Meter:
            def __init__(self): self.values = []
            def update(self, value): self.values.append(value)  # adds
        meters = [Meter() for _ in range(6)]
        for step in steps():
            for meter in meters:
                meter.update(block()[:65536].clone())
        """,
    ),
    "a hook's list": Shape(
        "features",
        """
        features = []
        model.register_forward_hook(lambda m, i, o: features.append(block()))  # adds
        for step in steps():
            loss()
        """,
    ),
    "comprehension": Shape(
        "main.<locals>.vectors",
        """
        def main():
            vectors = [block() for step in steps()]  # adds
        main()
        """,
        census="deep",
    ),
    "bounded": Shape(
        "replay",
        """
        replay = collections.deque(maxlen=100)
        for step in steps():
            replay.append(block())  # adds
        """,
        {"items": 24, "max_items": 100},
    ),
    "a field of each item": Shape(
        "data.samples",
        """
        class Data:
            def __init__(self):
                self.samples = [{"name": str(n)} for n in range(40)]
            def get(self, index):
                sample = self.samples[index]
                sample["image"] = block()  # adds
        data = Data()
        for step in steps():
            data.get(step)
        """,
        {"how": "field"},
    ),
    "an object with no variable": Shape(
        "Job.outputs",
        """
        class Job:
            def run(self):
                self.outputs = []
                for step in steps():
                    self.outputs.append(block())  # adds
        Job().run()
        """,
    ),
    "objects whose code must not run": Shape(
        "store.items",
        """
        import os
        def trap(*_): os._exit(9)
        hooks = "getattr len iter getitem bool eq hash repr reversed contains".split()
        traps = {f"__{name}__": trap for name in hooks}
        Meta = type("Meta", (type,), traps)
        class Store(metaclass=Meta):
            __getattr__ = __bool__ = __eq__ = __len__ = __getitem__ = trap
            unsafe = property(trap)
            def add(self, item):
                self.items.append(item)  # adds
            def never(self):
                self.unsafe.append(self[0])
                self[0].append(self)
        store = Store()
        store.items = []
        for step in steps():
            item = Store()
            item.data = block()
            store.add(item)
        """,
    ),
    "a ring with a position": Shape(
        "replay.memory",
        """
        class Replay:
            def __init__(self):
                self.memory, self.position = [], 0
            def push(self, *transition):
                self.memory.append(None)
                self.memory[self.position] = transition  # adds
                self.position += 1
        replay = Replay()
        for step in steps():
            replay.push(block(), step)
        """,
    ),
    "a callable hook's dict": Shape(
        "probe.seen['out']",
        """
        class Probe:
            def __init__(self, layer):
                self.seen = collections.defaultdict(list)
                layer.register_forward_hook(functools.partial(self.keep, "out"))
            def keep(self, name, module, inputs, output):
                self.seen[name].append(block())  # adds
        probe = Probe(model)
        for step in steps():
            loss()
        """,
    ),
    "a hook that writes to its module": Shape(
        "model.outputs",
        """
        def hook(module, inputs, output):
            module.outputs.append(block())  # adds
        model.outputs = []
        model.register_forward_hook(hook)
        for step in steps():
            loss()
        """,
    ),
    "a memoizing decorator": Shape(
        "load.<closure>.memo",
        """
        def memoize(function):
            memo = {}
            @functools.wraps(function)
            def wrapper(key):
                if key not in memo:
                    memo[key] = function(key)  # adds
                return memo[key]
            return wrapper
        @memoize
        def load(key):
            return block()
        for step in steps():
            load(step)
        """,
    ),
    "returned by a function": Shape(
        "results",
        """
        def evaluate():
            outputs = []
            for _ in range(2):
                outputs.append(block())
            return outputs
        results = {}
        for step in steps():
            results[f"epoch {step}"] = evaluate()  # adds
        """,
    ),
    "numpy's append": Shape(
        "scores",
        """
        import numpy
        scores = numpy.zeros(0, "f4")
        for step in steps():
            scores = numpy.append(scores, block().numpy())  # adds
        """,
        {"how": "join", "bytes": 24 * MiB},
    ),
    "a chain of objects": Shape(
        "state.last",
        """
        class Link:
            def __init__(self, before): self.before, self.data = before, block()
        class State: last = None
        state = State()
        for step in steps():
            state.last = Link(state.last)  # adds
        """,
    ),
    "heap": Shape(
        "best",
        """
        import heapq
        best = []
        for step in steps():
            heapq.heappush(best, (step, block()))  # adds
        """,
    ),
}

VIEWS = {
    "slice": Shape(
        "kept",
        """
        kept = []
        for step in steps():
            for _ in range(50):
                kept.append(torch.ones(16384)[:4])  # adds
        """,
        {"bytes": 75 * MiB, "beyond_views": 75 * MiB},
    ),
    "array of a slice": Shape(
        "kept",
        """
        kept = []
        for step in steps():
            kept.append(block().numpy()[:4])  # adds
        """,
        {"bytes": 24 * MiB, "beyond_views": 24 * MiB},
    ),
    "rows of arrays": Shape(
        "rows",
        """
        rows = []
        for step in steps():
            for _ in range(32):
                rows.extend(torch.ones(4, 2048).numpy())  # adds
        """,
        {"bytes": 24 * MiB, "beyond_views": 0},
    ),
    "rows of tensors": Shape(
        "rows",
        """
        rows = []
        for step in steps():
            for _ in range(32):
                rows.extend(torch.ones(2, 4096))  # adds
        """,
        {"bytes": 24 * MiB, "beyond_views": 0},
    ),
}

GRAPHS = {
    "not the item": Shape(
        "log['loss']",
        """
        log = collections.defaultdict(list)
        def record(name, value):
            log[name].append(value.item())
        for step in steps():
            value = loss()
            record("scaled", value)
            log["loss"].append(value)  # adds
        """,
        {"how": "item", "needs_graph": False},
    ),
    "sum": Shape(
        "total",
        """
        total = 0
        for step in steps():
            value = loss()
            total += value * 2  # adds
        """,
        {"how": "sum", "value": "value * 2", "graph_steps": 24},
    ),
    "sum with no steps": Shape(
        "total",
        """
        total = 0
        for step in steps():
            total = total + model(torch.ones(4)).sum()  # adds
        """,
        {"how": "sum", "graph_steps": 24},
        census="no steps",
    ),
    "sum for one backward": Shape(
        "terms",
        """
        terms = []
        for step in steps():
            terms.append(model(torch.ones(4)).sum())  # adds
        total = torch.stack(terms).sum()
        total.backward()
        """,
        {"needs_graph": True},
    ),
    "average meters": Shape(
        "meters['loss'].sum",
        """
        class Meter:
            def __init__(self): self.reset()
            def reset(self): self.sum = self.count = 0
            def update(self, value, n=1):
                self.sum += value * n  # adds
                self.count += n
        meters = {"loss": Meter(), "accuracy": Meter()}
        for step in steps():
            meters["loss"].update(loss())
            meters["accuracy"].update(0.5)
        """,
    ),
    "running statistics": Shape(
        "net[*].running",
        """
        class Whiten(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.register_buffer("running", torch.zeros(4))
            def forward(self, x):
                self.running.mul_(0.9).add_(0.1 * x)  # adds
                return x
        net = torch.nn.Sequential(*[m for _ in range(5) for m in (torch.nn.Linear(4, 4), Whiten())])
        for step in steps():
            net(torch.ones(4)).sum().backward()
        """,
        {"how": "in_place", "instances": 5, "graph_steps": 24},
    ),
    "caches of named layers": Shape(
        "net[*].keys",
        """
        class Attention(torch.nn.Module):
            def forward(self):
                self.keys = torch.cat([self.keys, torch.ones(8192)])  # adds
        net = torch.nn.Module()
        net.first, net.blocks = Attention(), torch.nn.ModuleList(Attention() for _ in range(7))
        for layer in (net.first, *net.blocks):
            layer.keys = torch.ones(0)
        del layer
        for step in steps():
            [layer() for layer in (net.first, *net.blocks)]
        """,
        {"how": "join", "bytes": 6 * MiB},
    ),
    "an average of the weights in a list": Shape(
        "shadow",
        """
        weights = [torch.ones(4, requires_grad=True) for _ in range(6)]
        shadow = [weight.detach().clone() for weight in weights]
        def update():
            for average, weight in zip(shadow, weights):
                average.lerp_(weight, 0.1)  # adds
        for step in steps():
            loss(), update()
        """,
        {"how": "in_place", "graph_steps": 24},
    ),
    "a layer's state": Shape(
        "neuron.potential",
        """
        class Neuron(torch.nn.Module):
            potential = 0
            def forward(self, x):
                self.potential = 0.9 * self.potential + x  # adds
                return self.potential.sigmoid()
        neuron = Neuron()
        for step in steps():
            neuron(model(torch.ones(4))).backward(retain_graph=True)
        """,
        {"how": "sum", "needs_graph": True},
    ),
    "a dict of sums": Shape(
        "totals",
        """
        totals = collections.defaultdict(float)
        for step in steps():
            losses = {"box": loss(), "class": loss()}
            for name, value in losses.items():
                totals[name] += value  # adds
        """,
        {"how": "sum", "value": "value"},
    ),
    "a model's own hidden state": Shape(
        "net.hidden",
        """
        class Net(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.rnn = torch.nn.GRU(4, 4)
                self.hidden = torch.zeros(1, 4)
            def forward(self, x):
                out, self.hidden = self.rnn(x, self.hidden)  # adds
                return out
        net = Net()
        for step in steps():
            net(torch.ones(3, 4)).sum().backward(retain_graph=True)
        """,
        {"how": "carry", "graph_steps": 24},
    ),
    "hidden state": Shape(
        "hidden",
        """
        cell = torch.nn.LSTMCell(4, 4)
        error, hidden = None, (torch.zeros(4), torch.zeros(4))
        for step in steps():
            state = cell(torch.ones(4), hidden)
            error = state[0].sum()
            error = error + 1
            hidden = state  # adds
            error.backward(retain_graph=True)
            del state
        """,
        {"how": "carry", "graph_steps": 24},
    ),
}

LIBRARIES = {
    "lru_cache": Shape(
        "load",
        """
        @functools.lru_cache(maxsize=50)  # adds
        def load(key):
            return block()
        for step in steps():
            load(step)
        """,
        {"keeper": "lru_cache", "items": 24, "max_items": 50},
    ),
    "hooks that keep": Shape(
        "model._forward_hooks",
        """
        def watch(reference):
            model.register_forward_hook(lambda m, i, o: reference is None or None)  # adds
        for step in steps():
            watch(block())
        """,
        {"keeper": "hooks"},
    ),
    "hooks that add": Shape(
        "features",
        """
        features = []
        def hook(module, inputs, output):
            features.append(torch.ones(20000))
        for step in steps():
            model.register_forward_hook(hook)  # adds
            loss()
        """,
        {"keeper": "hooks"},
    ),
    "cycle": Shape(
        "endless",
        """
        endless = itertools.cycle(block() for _ in range(99))  # adds
        for step in steps():
            next(endless)
        """,
        {"keeper": "cycle"},
    ),
    "logging": Shape(
        "logging.root.handlers[0].buffer",
        """
        import logging.handlers
        logging.root.addHandler(logging.handlers.BufferingHandler(99))
        for step in steps():
            logging.warning("", block())  # adds
        """,
        census="deep",
    ),
    "an object given to a library": Shape(
        "Recorder.seen",
        """
        import logging
        class Recorder(logging.Handler):
            def emit(self, record):
                self.__dict__.setdefault("other", [])
                self.seen.append(block())  # adds
        logging.root.addHandler(Recorder())
        logging.root.handlers[0].seen = []
        for step in steps():
            logging.warning("")
        """,
        census="deep",
    ),
}

CYCLES = {
    "to itself": Shape(
        "Node.parent",
        """
        class Node:
            def __init__(self):
                self.features = block()
                self.parent = self  # adds
        for step in steps():
            Node()
        """,
        {"bytes": 24 * MiB},
        census="garbage",
    ),
    "child to parent": Shape(
        "Leaf.tree",
        """
        class Leaf:
            def __init__(self):
                self.tree = None
        class Tree:
            def __init__(self):
                self.data, self.leaves = block(), []
            def add(self, leaf):
                self.leaves.append(leaf)
                leaf.tree = self  # adds
        for step in steps():
            Tree().add(Leaf())
        """,
        census="garbage",
    ),
    "bound method": Shape(
        "Report.callbacks",
        """
        class Report:
            def __init__(self):
                self.data, self.callbacks = block(), []
                self.callbacks.append(self.__repr__)  # adds
        for step in steps():
            Report()
        """,
        census="garbage",
    ),
    "exception": Shape(
        "attempt.<locals>.failure",
        """
        def attempt():
            data = block()
            try:
                raise ValueError
            except ValueError as error:
                failure = error  # adds
        for step in steps():
            attempt()
        """,
        census="garbage",
    ),
    "recursive closure": Shape(
        "search.<locals>.visit.<closure>.visit",
        """
        def search(data):
            def visit(depth):  # adds
                return visit(depth - 1) if depth else data
            visit(2)
        for step in steps():
            search(block())
        """,
        census="garbage",
    ),
    "output on ctx": Shape(
        "Exp.<ctx>.result",
        """
        class Exp(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x):
                result = x.exp()
                ctx.result = result  # adds
                return result
        for step in steps():
            Exp.apply(Exp.apply(block().requires_grad_()))
        """,
        {"keeper": "ctx", "bytes": 48 * MiB},
        census="garbage",
    ),
}

WORKERS = {
    "a transform's closure": Shape(
        "dataset.transform.<closure>.memo",
        """
        def make():
            memo = {}
            def transform(key):
                memo[key] = block()  # adds
            return transform
        class Data(torch.utils.data.Dataset):
            transform = None
        dataset = Data()
        dataset.transform = make()
        for step in steps():
            dataset.transform(step)
        """,
        census="worker",
    ),
    "a cached method": Shape(
        "Data.load",
        """
        class Data(torch.utils.data.Dataset):
            @functools.cache  # adds
            def load(self, key):
                return block()
        dataset = Data()
        for step in steps():
            dataset.load(step)
        """,
        census="worker",
    ),
    "inside a subset": Shape(
        "dataset.dataset.cache",
        """
        class Data(torch.utils.data.Dataset):
            def __init__(self):
                self.cache = {}
            def __getitem__(self, index):
                self.cache[index] = block()  # adds
        dataset = torch.utils.data.Subset(Data(), range(99))
        for step in steps():
            dataset[step]
        """,
        census="worker",
    ),
    "a generator's buffer": Shape(
        "dataset.<locals>.buffer",
        """
        def stream():
            buffer = []
            while True:
                buffer.append(block())  # adds
                yield
        dataset = stream()
        for step in steps():
            next(dataset)
        """,
        census="worker",
    ),
}

SHAPES = CONTAINERS | VIEWS | GRAPHS | LIBRARIES | CYCLES | WORKERS
