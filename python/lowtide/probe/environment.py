"""Facts about the job's Python and libraries, read without importing any of those libraries."""

from __future__ import annotations

import os
import sys

from .typedefs import Any, ModuleType

_LIBRARIES = (
    *("accelerate", "albumentations", "bitsandbytes", "cv2", "datasets", "deepspeed"),
    *("detectron2", "diffusers", "fastai", "flash_attn", "h5py", "huggingface_hub", "keras"),
    *("lightning", "lightning_fabric", "matplotlib", "mlflow", "mmcv", "mmengine", "monai"),
    *("numpy", "onnxruntime", "optuna", "pandas", "peft", "PIL", "pyarrow", "pytorch_lightning"),
    *("ray", "safetensors", "sentence_transformers", "sklearn", "spacy", "tensorboard"),
    *("tensorflow", "timm", "tokenizers", "torch_geometric", "torchao", "torchaudio", "torchdata"),
    *("torchmetrics", "torchvision", "transformers", "triton", "trl", "ultralytics", "unsloth"),
    *("vllm", "wandb", "webdataset", "xformers"),
)
_VERSION_SOURCES = (  # the name to report, the module, and its attribute
    ("torch", "torch.version", "__version__"),
    ("cuda", "torch.version", "cuda"),
    *((name, name, "__version__") for name in _LIBRARIES),
)
_namespace_of = vars(ModuleType)["__dict__"].__get__  # `getattr` would load a lazy module

_versions = {"python": sys.version.split()[0]}
_sought_on_disk: set[str] = set()


def read_rank(last_known: int | None = None) -> int | None:
    """Prefers torch.distributed, since an inherited RANK variable may be the rank of the node."""
    distributed = sys.modules.get("torch.distributed")
    if hasattr(distributed, "get_rank") and distributed and distributed.is_initialized():
        return int(distributed.get_rank())
    if last_known is not None:
        return last_known
    rank = os.environ.get("RANK", "")
    return int(rank) if rank.isdecimal() and len(rank) < 10 else None


def read_versions() -> dict[str, str]:
    """Covers only imported libraries, and runs none of their code."""
    for name, module_name, attribute in _VERSION_SOURCES:
        module = sys.modules.get(module_name)
        if name in _versions or not issubclass(type(module), ModuleType):
            continue
        namespace = _namespace_of(module)
        lazy_objects = namespace.get("_objects")  # of transformers' and diffusers' lazy modules
        version = namespace.get(attribute)
        if version is None and type(lazy_objects) is dict:
            version = lazy_objects.get(attribute)
        if version is None and name == module_name:
            version = _installed_version(name, namespace)
        if issubclass(type(version), str):
            _versions[name] = str.__getitem__(version, slice(64))
    return _versions.copy()


def _installed_version(name: str, namespace: dict[str, Any]) -> str | None:
    """From the name of the `.dist-info` folder beside a package that has finished importing."""
    file = namespace.get("__file__")
    is_importing = getattr(namespace.get("__spec__"), "_initializing", False)
    if name in _sought_on_disk or is_importing or type(file) is not str:
        return None
    _sought_on_disk.add(name)
    try:
        entries = os.listdir(os.path.dirname(os.path.dirname(file)))
    except OSError:
        return None
    found = [e for e in entries if e.lower().startswith(name + "-") and e.endswith(".dist-info")]
    return found[0][len(name) + 1 : -len(".dist-info")] if len(found) == 1 else None


def has_lowtide_package() -> bool:
    """The job's Python need not have it. A source tree with no compiled core does not count."""
    if "lowtide._core" in sys.modules:
        return True
    from importlib import machinery, util

    try:
        spec = util.find_spec("lowtide")
    except (ImportError, ValueError):
        return False
    folders = spec and spec.submodule_search_locations
    return bool(folders and machinery.PathFinder.find_spec("lowtide._core", list(folders)))
