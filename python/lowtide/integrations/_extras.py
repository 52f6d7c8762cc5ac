"""Says what to install when a framework is missing."""

import importlib.util


def require(package: str) -> None:
    if importlib.util.find_spec(package) is None:
        extra = package.replace("_", "-")
        raise ModuleNotFoundError(
            f"lowtide.integrations.{package} needs {package}: pip install 'lowtide[{extra}]'",
            name=package,
        )
