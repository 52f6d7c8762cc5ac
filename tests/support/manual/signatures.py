"""Compares a module's public names with what a page of the reference says of them."""

import inspect
import re

# `lowtide.load` calls these on an EMA; no program does.
INTERNAL = {"EMA.adopt", "EMA.targets_for"}


def signature_of(value):
    """As the reference writes it: with defaults, but with no annotations and no `self`."""
    parameters = inspect.signature(value).parameters.values()
    bare = [each.replace(annotation=each.empty) for each in parameters if each.name != "self"]
    return str(inspect.Signature(bare)).replace("'", '"')


def members_of(cls):
    """A class's public methods and attributes, by names such as "EMA.update"."""
    assigned = re.findall(r"\bself\.(\w+)(?::.+)? = ", inspect.getsource(cls))
    members = dict.fromkeys(assigned) | dict(vars(cls))
    named = {f"{cls.__name__}.{name}": each for name, each in members.items() if name[0] != "_"}
    return {name: each for name, each in named.items() if name not in INTERNAL}


def signatures_in(page):
    """{name: signature} from the page's text blocks."""
    lines = (line for _, _, block in page.blocks("text") for line in block.splitlines())
    return dict(re.fullmatch(r"([\w.]+)(\(.*\))", line).groups() for line in lines)


def assert_explained(page, name, value):
    """The text under the signature, and `help()`, speak of each parameter and of no other."""
    parameters = inspect.signature(value).parameters.keys() - {"self"}
    section = re.search(rf"^{re.escape(name)}\(.*?^```$(.*?)^##", page.text, re.M | re.S)[1]
    prose = re.sub(r"```.*?```", "", section, flags=re.S)
    assert parameters <= set(re.findall(r"`(\w+)`", prose)), name
    if table := re.search(r"^\| Parameter \|.*\n((?:\|.*\n)+)", prose, re.M):
        first_cells = "".join(row.split("|")[1] for row in table[1].splitlines())
        assert set(re.findall(r"`(\w+)`", first_cells)) <= parameters, name
    assert parameters <= set(re.findall(r"\w+", value.__doc__)), f"help({name})"
