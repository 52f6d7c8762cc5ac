"""The reference of the integrations has their own signatures."""

import importlib

import pytest
from support.manual.pages import PAGES
from support.manual.signatures import assert_explained, signature_of, signatures_in

PAGE = PAGES["reference/frameworks.md"]


@pytest.mark.usefixtures("offline_ultralytics")
def test_the_page_has_each_public_name_with_its_signature():
    public = {}
    for framework in PAGE.names_in_table("Module"):
        module = importlib.import_module(f"lowtide.integrations.{framework}")
        public |= {f"{module.__name__}.{name}": getattr(module, name) for name in module.__all__}
    assert signatures_in(PAGE) == {name: signature_of(value) for name, value in public.items()}
    for name, value in public.items():
        assert_explained(PAGE, name, value)
