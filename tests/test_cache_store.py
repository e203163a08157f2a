"""The cache's files, its settings and its command. No framework is needed."""

import errno
import os
import stat
import threading
import warnings

import pytest

import transpile
from transpile import CacheWarning, TranspileError
from transpile.runtime import settings
from transpile.runtime.disk import store as files
from transpile.runtime.disk.store import Record, Store

A, B, C = ("a" * 64, "b" * 64, "c" * 64)
RECORD = Record({"framework": "tensorflow"}, b"graph" * 200)


@pytest.fixture(autouse=True)
def fresh_settings(monkeypatch):
    monkeypatch.setattr(settings, "current", settings.Settings())
    monkeypatch.delenv("TRANSPILE_CACHE_DIR", raising=False)


@pytest.fixture
def store(tmp_path):
    store = Store(str(tmp_path / "cache"), 10**6)
    assert store.open()
    return store


def entry(tmp_path, key):
    return tmp_path / "cache" / "graphs" / f"{key}.entry"


def test_option_that_is_left_out_keeps_its_value(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    transpile.configure(cache_dir="kept", cache_size="2 MiB")
    transpile.configure(deterministic=True)
    now = settings.current
    assert (now.cache_dir, now.cache_size) == (str(tmp_path / "kept"), 2**21) and now.deterministic
    transpile.configure(deterministic=False)
    assert not now.deterministic


def test_folder_is_configure_then_the_environment_then_none(tmp_path, monkeypatch):
    assert settings.cache_dir() is None
    monkeypatch.setenv("TRANSPILE_CACHE_DIR", str(tmp_path / "a"))
    transpile.configure(cache_dir=tmp_path / "b")
    assert settings.cache_dir() == str(tmp_path / "b")
    transpile.configure(cache_dir=None)
    assert settings.cache_dir() == str(tmp_path / "a")


@pytest.mark.parametrize(
    "options, message",
    [
        ({"cachedir": "x"}, "did you mean 'cache_dir'"),
        ({"cache_dir": 3}, "path of a folder"),
        ({"cache_dir": ""}, "path of a folder"),
        ({"cache_size": "lots"}, "number of bytes"),
        ({"deterministic": 1}, "True or False"),
    ],
)
def test_bad_option_is_an_error_and_changes_nothing(options, message):
    with pytest.raises(TranspileError, match=message):
        transpile.configure(**{"cache_size": 5} | options)
    assert settings.current == settings.Settings()


def test_entry_comes_back_and_is_private(store, tmp_path):
    store.write(A, RECORD)
    assert store.read(A) == RECORD and store.read(B) is None
    path = entry(tmp_path, A)
    assert [stat.S_IMODE(one.stat().st_mode) for one in (path, path.parent)] == [0o600, 0o700]
    assert os.listdir(path.parent) == [path.name]


def test_truncated_damaged_foreign_or_newer_entry_is_a_miss(store, tmp_path, monkeypatch):
    store.write(A, RECORD)
    path = entry(tmp_path, A)
    whole = path.read_bytes()
    cut = [whole[:size] for size in range(0, len(whole), 7)]
    flipped = [whole[:k] + bytes([whole[k] ^ 1]) + whole[k + 1 :] for k in range(120)]
    for data in (*cut, *flipped, whole + b"x", b"\x80\x04something else" * 9):
        path.write_bytes(data)
        assert store.read(A) is None
    entry(tmp_path, B).write_bytes(whole)
    assert store.read(B) is None
    with monkeypatch.context() as patch:
        patch.setattr(files, "VERSION", files.VERSION + 1)
        store.write(A, RECORD)
    assert store.read(A) is None


def test_least_recently_used_entry_makes_room(store, tmp_path):
    for age, key in enumerate((A, B)):
        store.write(key, RECORD)
        os.utime(entry(tmp_path, key), (age, age))
    abandoned, busy = (entry(tmp_path, A).with_suffix(f".{name}.part") for name in "xy")
    abandoned.touch()
    busy.touch()
    os.utime(abandoned, (0, 0))
    store.limit = 2 * entry(tmp_path, A).stat().st_size
    assert store.read(A)
    store.write(C, RECORD)
    assert [bool(store.read(key)) for key in (A, B, C)] == [True, False, True]
    assert busy.exists() and not abandoned.exists()


def test_entry_over_the_limit_evicts_nothing(store):
    store.write(A, RECORD)
    with pytest.warns(CacheWarning, match="cache_size"):
        store.write(B, Record({}, bytes(store.limit)))
    assert store.read(A) and not store.read(B)


def test_reader_never_sees_half_an_entry(store):
    records = [Record({"writer": k}, bytes([k]) * 100_000) for k in range(3)]
    store.write(A, records[0])

    def write(record):
        for _ in range(30):
            Store(store.root, store.limit).write(A, record)

    writers = [threading.Thread(target=write, args=[one]) for one in records]
    for writer in writers:
        writer.start()
    seen = [store.read(A) in records for _ in range(200)]
    for writer in writers:
        writer.join()
    assert all(seen) and len(store.files()) == 1


@pytest.mark.parametrize("number", [errno.ENOSPC, errno.EROFS])
def test_full_or_read_only_disk_is_one_warning_and_still_serves(store, monkeypatch, number):
    def refuse(*_):
        raise OSError(number, os.strerror(number))

    store.write(A, RECORD)
    monkeypatch.setattr(os, "replace", refuse)
    monkeypatch.setattr(os, "utime", refuse)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        store.write(B, RECORD)
        store.write(C, RECORD)
    assert [one.category for one in caught] == [CacheWarning]
    assert os.strerror(number) in str(caught[0].message)
    assert store.read(A) == RECORD and len(store.files()) == 1


@pytest.mark.parametrize("where", ["", "graphs"])
@pytest.mark.parametrize("mode", [0o770, 0o707])
def test_folder_that_others_can_write_is_refused(store, tmp_path, cli, where, mode):
    (tmp_path / "cache" / where).chmod(mode)
    with pytest.warns(CacheWarning, match="others can write"):
        assert not store.open()
    done = cli("cache", "info", "--dir", store.root)
    assert done.status == 2 and "chmod" in done.err


def test_file_in_the_folders_place_is_a_warning(tmp_path):
    (tmp_path / "cache").write_text("mine")
    with pytest.warns(CacheWarning):
        assert not Store(str(tmp_path / "cache"), 100).open()
    assert (tmp_path / "cache").read_text() == "mine"


def test_info_counts_and_clear_removes_only_what_is_ours(store, tmp_path, cli, monkeypatch):
    store.write(A, RECORD)
    store.write(B, Record({"error": "TypeError"}))
    entry(tmp_path, C).write_bytes(b"cut")
    theirs = [tmp_path / "cache" / name for name in ("notes", "graphs/notes.entry", f"{A}.entry")]
    for path in theirs:
        path.write_text("mine")
    monkeypatch.setenv("TRANSPILE_CACHE_DIR", store.root)
    told = cli("cache", "info").out.decode()
    for text in ("3 files", "graphs: 1", "failed to build: 1", "another version: 1", "format: 1"):
        assert text in told
    assert b"removed 3 files" in cli("cache", "clear").out
    assert not store.files() and all(path.read_text() == "mine" for path in theirs)


def test_command_needs_a_folder_and_makes_none(cli, tmp_path):
    done = cli("cache", "clear")
    assert done.status == 2 and "TRANSPILE_CACHE_DIR" in done.err
    assert b"0 files" in cli("cache", "info", "--dir", tmp_path / "none").out
    assert not (tmp_path / "none").exists()
