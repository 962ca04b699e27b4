import numpy as np
import pytest


@pytest.fixture
def bits():
    return np.random.default_rng(0).integers(0, 2, (40, 6), np.uint8)


@pytest.fixture
def write(tmp_path):
    def write(content, name="data.csv"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


@pytest.fixture(autouse=True)
def notices(caplog):
    caplog.set_level("INFO", "gpuboltz")
