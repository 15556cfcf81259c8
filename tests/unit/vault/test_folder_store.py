import time

import pytest

from evqueues.vault.stores.folder import FolderStore
from tests.contracts.store_contract import StoreContract


class TestFolderStore(StoreContract):
    @pytest.fixture
    def store(self, tmp_path):
        return FolderStore(tmp_path / "store")


def test_a_filers_folder_among_the_drafts_is_left_alone(tmp_path):
    (tmp_path / "tmp" / "@eaDir").mkdir(parents=True)
    (tmp_path / "tmp" / "draft").touch()
    FolderStore(tmp_path).discard_unfinished(time.time() + 10)
    assert [path.name for path in (tmp_path / "tmp").iterdir()] == ["@eaDir"]
