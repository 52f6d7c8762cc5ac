"""One public module per framework. None is imported until the job asks for it."""

import importlib.util


def _require(package: str) -> None:
    """Says what to install if the framework is missing."""
    if importlib.util.find_spec(package) is None:
        extra = package.replace("_", "-")
        raise ModuleNotFoundError(
            f"lowtide.integrations.{package} needs {package}: pip install 'lowtide[{extra}]'",
            name=package,
        )
