import os
import stat

import pytest

from gramfit._atomic import atomic_write


@pytest.mark.parametrize("failure", [OSError, KeyboardInterrupt])
@pytest.mark.parametrize("before", [{}, {"model": b"old"}])
def test_a_failure_leaves_the_folder_as_it_was(tmp_path, failure, before):
    for name, content in before.items():
        (tmp_path / name).write_bytes(content)

    def write():
        with atomic_write(tmp_path / "model") as file:
            file.write(b"half")
            file.flush()
            raise failure

    with pytest.raises(failure):
        write()
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.skipif(os.name != "posix", reason="needs links and modes")
def test_a_link_is_followed_and_the_mode_kept(tmp_path):
    target, link = tmp_path / "target", tmp_path / "link"
    target.write_bytes(b"old")
    target.chmod(0o600)
    link.symlink_to(target)
    with atomic_write(link) as file:
        file.write(b"new")
        file.flush()
        assert target.read_bytes() == b"old"
    assert link.is_symlink()
    assert target.read_bytes() == b"new"
    assert stat.S_IMODE(target.stat().st_mode) == 0o600


def test_an_error_names_the_path_that_was_given(tmp_path):
    path = tmp_path / "absent" / "model"
    with pytest.raises(FileNotFoundError) as caught, atomic_write(path):
        pass
    assert caught.value.filename == str(path)
