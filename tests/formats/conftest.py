from pathlib import Path

import pytest


@pytest.fixture
def cases():
    """The directory of small files as other tools write them."""
    return Path(__file__).parent / "cases"
