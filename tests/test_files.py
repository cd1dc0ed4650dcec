import os
import stat

import pytest

from lifted_jax._files import replacing


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.mark.parametrize("permissions", [0o600, 0o640, 0o666, 0o750])
def test_a_replaced_file_and_its_draft_keep_its_permissions(tmp_path, permissions):
    (path := tmp_path / "old").write_text("old")
    path.chmod(permissions)
    os.utime(path, (0, 0))
    (link := tmp_path / "link").symlink_to(path)
    with replacing(link) as file:
        assert [mode(draft) for draft in tmp_path.glob(".*")] == [permissions]
        file.write("new")
    assert (mode(path), path.read_text()) == (permissions, "new") and path.stat().st_mtime > 0


def test_a_new_file_has_the_usual_permissions(tmp_path):
    (tmp_path / "usual").write_text("")
    with replacing(tmp_path / "new"):
        pass
    assert mode(tmp_path / "new") == mode(tmp_path / "usual")


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can make another's file")
@pytest.mark.parametrize("may_give", [True, False])
def test_no_other_group_gains_a_files_permissions(tmp_path, monkeypatch, may_give):
    def refuse(*_):
        raise PermissionError

    (path := tmp_path / "old").write_text("old")
    os.chown(path, 12345, 12346)
    path.chmod(0o640)
    if not may_give:
        monkeypatch.setattr(os, "chown", refuse)
    with replacing(path):
        pass
    found = path.stat().st_uid, path.stat().st_gid, mode(path)
    assert found == ((12345, 12346, 0o640) if may_give else (0, os.getegid(), 0o600))
