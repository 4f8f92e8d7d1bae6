import pytest
from PIL import Image


@pytest.fixture
def write(tmp_path):
    """Writes text files, and a 100 × 50 image for each None, and gives the folder."""

    def run(files):
        for name, content in files.items():
            (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            if content is None:
                Image.new("L", (100, 50)).save(path)
            else:
                path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path

    return run
