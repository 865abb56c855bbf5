import pytest

from leastwise.io.files import read_with_notices
from leastwise.presentation.notices import format_notices


@pytest.fixture
def read_content(tmp_path):
    """Return a function that saves its argument as a file, and returns the frame and the notices by code."""

    def read_content(content, **options):
        (tmp_path / "t.csv").write_bytes(content.encode() if isinstance(content, str) else content)
        frame, notices = read_with_notices(tmp_path / "t.csv", **options)
        assert all(format_notices(notices))
        return frame, {notice.parameters.get("reason", notice.code): notice.parameters for notice in notices}

    return read_content
