"""Machine code on disk: whatever happens to the folder, only time is lost."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest

import withgrad as wg
from tests.runtime.support import WEIGHTS, array_loss, in_child, row_loss, table
from withgrad.backends.cpu import cache


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("WITHGRAD_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def is_loaded_from_disk(rows=20):
    compiled, X = wg.jit(row_loss), table(rows)
    assert compiled(WEIGHTS, X) == pytest.approx(array_loss(WEIGHTS, X))
    return compiled.variants[0].program.from_cache


def entries(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


def test_another_process_finds_the_code():
    assert not is_loaded_from_disk()
    assert in_child(is_loaded_from_disk)


def test_code_for_another_processor_is_not_used(monkeypatch):
    is_loaded_from_disk()
    monkeypatch.setenv("WITHGRAD_CPU", "generic")
    assert not is_loaded_from_disk()


DAMAGE = {
    "emptied": lambda data: b"",
    "truncated": lambda data: data[: len(data) // 2],
    "extended": lambda data: data + b"\0",
    "one bit changed": lambda data: data[:300] + bytes([data[300] ^ 1]) + data[301:],
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_entry_is_replaced(folder, damage):
    is_loaded_from_disk()
    for entry in entries(folder):
        entry.write_bytes(DAMAGE[damage](entry.read_bytes()))
    assert not is_loaded_from_disk()
    assert is_loaded_from_disk()


def test_an_entry_under_the_wrong_name_is_not_run(folder):
    is_loaded_from_disk(20)
    code = entries(folder)[0].read_bytes()
    is_loaded_from_disk(30)
    for entry in entries(folder):
        entry.write_bytes(code)
    assert not is_loaded_from_disk(30)


def test_a_file_in_place_of_the_folder(folder):
    folder.write_text("mine")
    assert not is_loaded_from_disk()
    assert folder.read_text() == "mine"


def test_a_folder_in_place_of_an_entry(folder):
    is_loaded_from_disk()
    for entry in entries(folder):
        entry.unlink()
        entry.mkdir()
    assert not is_loaded_from_disk()


def test_a_read_only_folder(folder):
    is_loaded_from_disk(20)
    folder.chmod(0o500)
    if os.access(folder, os.W_OK):
        pytest.skip("this user can write anywhere")
    assert is_loaded_from_disk(20)
    assert not is_loaded_from_disk(30)


def test_processes_compiling_at_once_leave_one_good_entry(folder):
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(in_child, [is_loaded_from_disk] * 3))
    assert len(entries(folder)) == 1
    assert is_loaded_from_disk()


def test_readers_never_see_half_of_a_write():
    versions = [bytes([k]) * 200_000 for k in range(4)]
    cache.write("entry", versions[0])

    def write_then_read(k):
        cache.write("entry", versions[k % 4])
        return cache.read("entry")

    with ThreadPoolExecutor(4) as pool:
        assert all(code in versions for code in pool.map(write_then_read, range(100)))


posix_only = pytest.mark.skipif(not hasattr(os, "geteuid"), reason="needs POSIX permissions")


@posix_only
def test_the_folder_and_its_entries_are_private(folder):
    mask = os.umask(0)
    try:
        is_loaded_from_disk()
    finally:
        os.umask(mask)
    assert [path.stat().st_mode & 0o777 for path in (folder, *entries(folder))] == [0o700, 0o600]


@posix_only
@pytest.mark.parametrize("mode", [0o777, 0o770, 0o1777])
def test_a_folder_that_others_can_write_to_is_not_used(folder, mode):
    is_loaded_from_disk()
    folder.chmod(mode)
    with pytest.warns(UserWarning, match="without its cache"):
        assert not is_loaded_from_disk()
        is_loaded_from_disk(30)
    assert len(entries(folder)) == 1


@posix_only
def test_an_entry_that_others_can_write_to_is_replaced(folder):
    is_loaded_from_disk()
    entries(folder)[0].chmod(0o666)
    assert not is_loaded_from_disk()
    assert is_loaded_from_disk()


def test_a_tilde_is_the_home_folder(tmp_path, monkeypatch):
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path))
    monkeypatch.setenv("WITHGRAD_CACHE_DIR", "~/code")
    cache.write("entry", b"code")
    assert entries(tmp_path) == [tmp_path / "code" / "entry"]


def test_the_least_recently_used_entries_go_first(folder, monkeypatch):
    monkeypatch.setenv("WITHGRAD_CACHE_BYTES", "5500")
    keys = [cache.key_of(k) for k in range(6)]
    for age, key in enumerate(keys[:5]):
        cache.write(key, bytes(1000))
        os.utime(folder / key, (age, age))
    (folder / "notes.txt").write_bytes(bytes(10_000))
    cache.read(keys[0])
    cache.write(keys[5], bytes(1000))
    assert {path.name for path in entries(folder)} == {keys[0], *keys[3:], "notes.txt"}
