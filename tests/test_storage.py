"""Atomic writes, locks, durability, damage detection, signals and format migrations."""

import _thread
import contextlib
import errno
import json
import ntpath
import os
import re
import shutil
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from click.testing import CliRunner
from helpers import as_text, plain_rows

import dglsess
from dglsess import Dataset, DglsessError, Run
from dglsess.ingestion.database import open_database
from dglsess.ingestion.export import write_table
from dglsess.ranking.pipeline import Pipeline
from dglsess.storage import directories, locks, migrations
from dglsess.storage.directories import read_directory, write_directory
from dglsess.storage.errors import OutputInUseError
from dglsess.storage.files import write_file
from dglsess_cli.main import main
from dglsess_cli.signals import handle_termination

FORMAT1 = Path(__file__).parent / "released" / "format1"
CLI = [sys.executable, "-m", "dglsess_cli"]
SMALL = {"epochs": 1, "dim": 8, "checkpoint_seconds": 0}
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's signals, devices or file names")


def invoke_cli(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def list_names(directory="."):
    return sorted(re.sub("[0-9a-f]{8}$", "*", path.name) for path in Path(directory).iterdir())


def write_version(path, text):
    with write_directory(Path(path), "run", overwrite=True) as draft:
        draft.get_path("text").write_text(text)
        draft.finish({"text": text})


def read_version(path):
    return read_directory(Path(path), "run", lambda manifest, directory: (directory / "text").read_text())


def call_once(action):
    """Return a progress callback that calls `action` at its first report."""
    pending = [action]
    return lambda *_: pending and pending.pop()()


@contextlib.contextmanager
def start_python(script):
    """Yield a process that runs `script`, once it has printed a line."""
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout.readline()
            yield process
        finally:
            process.kill()


# Replacing


def test_default_outputs_get_fresh_names(shop_log):
    assert [str(dglsess.preprocess(shop_log).path) for _ in range(2)] == ["datasets/events", "datasets/events-2"]


def test_replacement_requires_overwrite_and_failure_keeps_old_version(preprocess_text):
    old = preprocess_text(as_text(plain_rows(20)), output="out")
    Path("out/notes.txt").write_text("user file")
    with pytest.raises(DglsessError, match="--overwrite"):
        preprocess_text(as_text(plain_rows(30)), output="out")
    with pytest.raises(DglsessError, match="no rows"):
        preprocess_text(as_text([]), output="out", overwrite=True)
    assert Dataset.load("out").fingerprint == old.fingerprint

    assert len(preprocess_text(as_text(plain_rows(30)), output="out", overwrite=True).sessions) == 30
    assert list_names("out") == ["files-*", "manifest.json", "notes.txt"]


@pytest.mark.parametrize("manifest", ['{"name": "an app"}', "{", "", None])
def test_foreign_directory_is_never_replaced(shop_log, manifest):
    Path("site/files-0123abcd").mkdir(parents=True)
    Path("site/files-0123abcd/items.json").write_text("[]")
    if manifest is not None:
        Path("site/manifest.json").write_text(manifest)
    modified_time = Path("site").stat().st_mtime_ns
    with pytest.raises(DglsessError, match="left alone"):
        dglsess.preprocess(shop_log, "site", overwrite=True)
    assert Path("site").stat().st_mtime_ns == modified_time


@pytest.mark.parametrize("length", [0, 5, 200])
def test_overwrite_replaces_truncated_manifest_of_same_kind_only(shop, shop_log, length):
    os.truncate(shutil.copytree(shop.path, Path("data")) / "manifest.json", length)
    with pytest.raises(DglsessError, match=r"damaged.*truncated"):
        Dataset.load("data")
    with pytest.raises(DglsessError, match="left alone"):
        dglsess.train("pop", shop, "data", overwrite=True)
    with pytest.raises(DglsessError, match="--overwrite"):
        dglsess.preprocess(shop_log, "data")
    assert dglsess.preprocess(shop_log, "data", overwrite=True).items == shop.items
    assert list_names("data") == ["files-*", "manifest.json"]


def test_directory_created_by_another_program_during_write_is_kept():
    with pytest.raises(DglsessError, match="left alone"), write_directory(Path("out"), "run", True) as draft:
        draft.finish({})
        Path("out").mkdir()
        Path("out/manifest.json").write_text("{}")
    assert Path("out/manifest.json").read_text() == "{}"


def test_report_must_be_html_and_is_validated_before_runs_load():
    Path("keep.csv").write_text("a,b\n")
    assert ".html" in invoke_cli("compare", "absent", "--report", "keep.csv").stderr
    assert Path("keep.csv").read_text() == "a,b\n"


# Concurrency


def test_concurrent_commands_get_distinct_default_paths(shop, shop_log):
    first = dglsess.preprocess(shop_log, progress=call_once(lambda: dglsess.preprocess(shop_log, time="none")))
    assert (first.schema.timed, Dataset.load("datasets/events-2").schema.timed) == (True, False)
    with locks.lock_path(Path("runs/pop")):
        assert dglsess.train("pop", shop).path == Path("runs/pop-2")
    assert (list_names("datasets"), list_names("runs")) == (["events", "events-2"], ["pop-2"])


@pytest.mark.parametrize("exists", [False, True])
def test_second_writer_is_refused_before_training(shop, exists):
    if exists:
        dglsess.train("pop", shop, "out")
    Path("link").symlink_to("out")

    def train_again():
        for path in ("out", "link"):
            with pytest.raises(DglsessError, match="Another command is writing"):
                dglsess.train("hicg", shop, path, overwrite=True, resume=True, progress=pytest.fail)

    dglsess.train("stamp", shop, "out", overwrite=True, progress=call_once(train_again), **SMALL)
    assert Run.load("out").name == "stamp"
    assert (list_names(), list_names("out")) == (["link", "out"], ["files-*", "manifest.json"])


def test_lock_holds_after_directory_is_created():
    with locks.lock_path(Path("out")):
        Path("out").mkdir()
        with pytest.raises(OutputInUseError):
            write_version("out", "second")


def test_second_writer_of_file_is_refused():
    with write_file(Path("out.csv")) as temp_path:
        temp_path.write_text("first")
        with pytest.raises(OutputInUseError), write_file(Path("out.csv")):
            pass
    assert (Path("out.csv").read_text(), list_names()) == ("first", ["out.csv"])


@linux_only
def test_lock_on_deleted_file_is_retried(monkeypatch):
    acquire_lock, delete_once = locks._acquire_lock, call_once(Path(".out.lock").unlink)
    monkeypatch.setattr(locks, "_acquire_lock", lambda descriptor: (delete_once(), acquire_lock(descriptor)))
    with locks.lock_path(Path("out")), pytest.raises(OutputInUseError), locks.lock_path(Path("out")):
        pass


@pytest.mark.parametrize("exists", [False, True])
def test_killed_writer_releases_lock_and_its_files_are_deleted(run, exists):
    shutil.copytree(run.path, "runs/finished")
    if exists:
        Path("runs/out").mkdir()
    script = """
import pathlib, time
from dglsess.storage.directories import write_directory
with write_directory(pathlib.Path("runs/out"), "run", False):
    print(flush=True)
    time.sleep(60)"""
    with start_python(script), pytest.raises(OutputInUseError):
        write_version("runs/out", "second")
    assert invoke_cli("compare", *Path("runs").iterdir()).exit_code == 0
    write_version("runs/out", "third")
    assert (list_names("runs"), list_names("runs/out")) == (["finished", "out"], ["files-*", "manifest.json"])


def test_read_is_retried_if_version_is_replaced():
    write_version("out", "old")
    replace_once = call_once(lambda: write_version("out", "new"))

    def load(manifest, directory):
        replace_once()
        return manifest["text"], (directory / "text").read_text()

    assert read_directory(Path("out"), "run", load) == ("new", "new")


def test_datasets_and_runs_load_during_overwrite(shop, shop_log, monkeypatch):
    dglsess.train("pop", dglsess.preprocess(shop_log, "data"), "run")
    compute_checksums = directories.compute_file_checksums
    pending = [lambda: dglsess.preprocess(shop_log, "data", time="none", overwrite=True)]

    def replace_then_compute(paths):
        if pending:
            pending.pop()()
        return compute_checksums(paths)

    monkeypatch.setattr(directories, "compute_file_checksums", replace_then_compute)
    assert not Dataset.load("data").schema.timed
    pending.append(lambda: dglsess.train("s-pop", shop, "run", overwrite=True))
    assert Run.load("run").name == "s-pop"


def test_racing_writers_and_readers_see_complete_versions():
    write_version("out", "0")

    def write_and_read(number):
        with contextlib.suppress(OutputInUseError):
            write_version("out", str(number))
        return read_version("out")

    with ThreadPoolExecutor(4) as pool:
        assert all(text.isdigit() for text in pool.map(write_and_read, range(200)))
    assert list_names("out") == ["files-*", "manifest.json"]


# Volumes and durability


@linux_only
def test_files_and_directories_are_synced_before_old_version_is_deleted(monkeypatch):
    write_version("out", "old")
    events = []

    def record_sync(descriptor):
        name = re.sub("[0-9a-f]{8}$", "*", Path(f"/proc/self/fd/{descriptor}").readlink().name)
        if name == "out":
            name += f" {read_version('out')} with {list_names('out').count('files-*')} versions"
        events.append(name)

    monkeypatch.setattr(os, "fsync", record_sync)
    write_version("out", "new")
    assert events[:3] == ["text", "manifest.json", "files-*"]
    assert events[-2:] == ["out old with 2 versions", "out new with 2 versions"]
    write_version("created", "first")
    assert events[-1] == Path.cwd().name
    with write_file(Path("file.csv")) as temp_path:
        temp_path.touch()
    assert events[-2:] == [".partial-file.csv", Path.cwd().name]


def test_crash_before_manifest_rename_leaves_directory_writable(monkeypatch):
    Path("volume/lost+found").mkdir(parents=True)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Path, "replace", lambda *_: 1 / 0)
        patch.setattr(directories, "_delete_draft", lambda *_: None)
        write_version("volume", "uncommitted")
    with write_directory(Path("volume"), "run", overwrite=False) as draft:
        assert list_names("volume") == [".dglsess.draft-*", ".dglsess.lock", "lost+found"]
        draft.finish({})


@linux_only
def test_mount_point_with_read_only_parent(shop_log):
    namespace = ["unshare", "--map-root-user", "--mount", "sh", "-ec"]
    mounts = "mount -t tmpfs none root; mkdir root/volume; mount -t tmpfs none root/volume; mount -o remount,ro root"
    Path("root").mkdir()
    if not shutil.which("unshare") or subprocess.run([*namespace, mounts], capture_output=True).returncode:
        pytest.skip("needs a user namespace that can mount tmpfs")
    script = f'{mounts}; "$@"; "$@" --overwrite; ls -A root/volume'
    command = [*namespace, script, "sh", *CLI, "preprocess", shop_log, "-o", "root/volume", "--json"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert [name[:6] for name in result.stdout.splitlines()[2:]] == ["files-", "manife"]


def test_run_finds_moved_dataset_and_recommends_without_it(shop_log):
    dglsess.train("s-pop", dglsess.preprocess(shop_log, "source/data"), "source/run")
    Path("source").rename("moved")
    assert dglsess.evaluate("moved/run").samples > 0
    shutil.rmtree("moved/data")
    assert dglsess.Recommender.load("moved/run").recommend(["sku-3"], k=1).items == ["sku-3"]
    with pytest.raises(DglsessError, match="--data"):
        dglsess.evaluate("moved/run")


def test_run_is_saved_on_another_drive_than_its_dataset(shop, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(os.path, "relpath", lambda *_: ntpath.relpath("C:\\data", "D:\\run"))
        dglsess.train("pop", shop, "out")
    assert Run.load("out").dataset().fingerprint == shop.fingerprint


# Signals


def test_ctrl_c_during_query_raises_keyboard_interrupt(request):
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, previous))
    with pytest.raises(KeyboardInterrupt), open_database("UTC", 10**8) as database:
        threading.Timer(0.1, _thread.interrupt_main).start()
        database.execute("SELECT sum(hash(i)) FROM range(400_000_000) t(i)")


@linux_only
@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP"])
def test_signal_during_query_deletes_draft(shop_log, name):
    script = f"""
import signal
from dglsess.ingestion.database import Database
from dglsess_cli.main import main
def execute_slowly(self, *_):
    print(flush=True)
    self.connection.execute("SELECT sum(hash(i)) FROM range(200_000_000_000) t(i)")
Database.execute = execute_slowly
signal.signal(signal.{name}, signal.SIG_DFL)
main(["preprocess", {str(shop_log)!r}, "-o", "out"])"""
    with start_python(script) as process:
        time.sleep(0.2)
        assert ".out.draft-*" in list_names()
        process.send_signal(signal.Signals[name])
        assert process.wait(timeout=20) == 128 + signal.Signals[name]
    assert list_names() == []


@linux_only
def test_signal_cancels_query_on_worker_thread():
    """DuckDB runs the query on the calling thread or on a worker thread, so several attempts cover both."""
    for _ in range(8):
        started = time.monotonic()
        with pytest.raises(SystemExit), handle_termination(), open_database("UTC", 10**8) as database:
            threading.Timer(0.05, signal.raise_signal, [signal.SIGTERM]).start()
            database.execute("SELECT sum(hash(i)) FROM range(3_000_000_000) t(i)")
        assert time.monotonic() - started < 5


@linux_only
def test_repeated_signal_does_not_interrupt_cleanup_and_ignored_signal_stays_ignored(request):
    previous = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    request.addfinalizer(lambda: signal.signal(signal.SIGHUP, previous))
    steps = []
    with pytest.raises(SystemExit, match="143"), handle_termination():
        signal.raise_signal(signal.SIGHUP)
        try:
            signal.raise_signal(signal.SIGTERM)
        finally:
            signal.raise_signal(signal.SIGTERM)
            steps.append("cleanup")
    assert steps == ["cleanup"]
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


def test_train_command_handles_sigterm_and_library_and_serve_do_not(shop, monkeypatch):
    is_handled = []

    def record_handler(*_, **__):
        is_handled.append(signal.getsignal(signal.SIGTERM) != signal.SIG_DFL)
        raise DglsessError("stop")

    monkeypatch.setattr(Run, "write_files", record_handler)
    monkeypatch.setattr("dglsess.server.serve", record_handler)
    invoke_cli("train", "pop", shop.path)
    invoke_cli("serve", "run")
    with pytest.raises(DglsessError):
        dglsess.train("pop", shop)
    assert is_handled == [True, False, False]


# Error causes


@contextlib.contextmanager
def limit_file_size(byte_count):
    resource = pytest.importorskip("resource")
    previous = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (byte_count, previous[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, previous)


@pytest.mark.parametrize("name", ["out.csv", "out.jsonl", "out.parquet"])
def test_full_disk_names_output_file_and_keeps_old_one(name):
    Path(name).write_text("old")
    with pytest.raises(OSError) as caught, limit_file_size(1000):
        write_table(Path(name), {"number": "BIGINT"}, [[np.arange(10_000)]])
    assert (caught.value.errno, caught.value.filename) == (errno.EFBIG, name)
    assert (Path(name).read_text(), list_names()) == ("old", [name])


def test_full_disk_names_output_directory(shop):
    with limit_file_size(100):
        result = invoke_cli("train", "pop", shop.path, "-o", "out")
    assert (result.stderr, list_names()) == (f"Error: {os.strerror(errno.EFBIG)}: out\n", [])


@linux_only
@pytest.mark.parametrize("arguments", ["preprocess {}", "preprocess {} --json", "--help", "train --help"])
def test_full_standard_output_is_named(shop_log, arguments):
    environment = {key: value for key, value in os.environ.items() if key != "PYTHONUNBUFFERED"}
    command = [*CLI, *(argument.format(shop_log) for argument in arguments.split())]
    with Path("/dev/full").open("w") as full:
        result = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True, env=environment)
    assert result.stderr == "Error: Cannot write to standard output: No space left on device.\n"
    assert result.returncode == 1


@linux_only
@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("loop", "symbolic links"),
        ("loop/out", "symbolic links"),
        ("caf\udce9", "not valid UTF-8"),
        ("file/out", "Not a directory"),
        ("n" * 300, "too long"),
    ],
)
def test_invalid_output_path_is_refused_with_cause(shop, shop_log, name, cause):
    Path("loop").symlink_to("loop")
    Path("file").touch()
    for command in (["preprocess", shop_log], ["train", "pop", shop.path]):
        result = invoke_cli(*command, "-o", name, "--overwrite")
        assert cause in result.stderr
        assert (result.exit_code, result.stderr.count("\n"), list_names()) == (1, 1, ["file", "loop"])


@linux_only
def test_unusual_output_names(shop):
    Path("loop.csv").symlink_to("loop.csv")
    with pytest.raises(DglsessError, match="symbolic links"):
        write_table(Path("loop.csv"), {"number": "BIGINT"}, [])
    with pytest.raises(DglsessError, match="symbolic links"):
        Run.load("loop.csv")
    for name in ("caf\udce9.csv", "n" * 250 + ".csv", "it's [1]*.csv"):
        write_table(Path(name), {"number": "BIGINT"}, [[np.arange(1)]])
        assert Path(name).read_text() == "number\n0\n"
    assert dglsess.train("pop", shop, "n" * 240).path.is_dir()


@pytest.mark.parametrize("name", ["manifest.json", "weights.safetensors"])
def test_permission_error_is_not_reported_as_damage(run, monkeypatch, name):
    open_file = Path.open

    def deny_open(path, *arguments, **options):  # chmod would not stop root
        if path.name == name:
            raise PermissionError(errno.EACCES, "Permission denied", str(path))
        return open_file(path, *arguments, **options)

    monkeypatch.setattr(Path, "open", deny_open)
    monkeypatch.setattr(Path, "read_bytes", lambda path: deny_open(path, "rb").read())
    with pytest.raises(DglsessError, match=f"^Cannot read the run .*Permission denied.*{name}"):
        Run.load(run.path)


def allocate_too_much(*_, **__):
    torch.empty(2**60, dtype=torch.uint8)


@pytest.mark.parametrize(
    "error",
    [None, MemoryError(), OSError(errno.ENOMEM, "Cannot allocate memory"), RuntimeError("can't start new thread")],
)
def test_out_of_memory_during_load_is_not_reported_as_damage(run, monkeypatch, error):
    def fail(*_):
        raise error

    monkeypatch.setattr(Pipeline, "set_state", allocate_too_much if error is None else fail)
    with pytest.raises(DglsessError, match=r"^Ran out of memory while loading the run"):
        Run.load(run.path)


def test_failed_torch_allocation_is_one_line(shop, monkeypatch):
    monkeypatch.setattr("dglsess.training.job.plan_stages", allocate_too_much)
    result = invoke_cli("train", "hicg", shop.path)
    assert result.stderr.startswith("Error: Out of memory")
    assert result.stderr.count("\n") == 1


def test_incompatible_code_is_not_reported_as_damage(run, monkeypatch):
    monkeypatch.setattr(Pipeline, "set_state", lambda *_: {}["new_layer"])
    with pytest.raises(DglsessError, match="intact, but the installed code"):
        Run.load(run.path)


# Damage and format versions


def edit_manifest(directory, **changes):
    path = directory / "manifest.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def flip_weight_bit(directory):
    path = next(directory.glob("*/weights.safetensors"))
    content = bytearray(path.read_bytes())
    content[-1] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (flip_weight_bit, "damaged"),
        (lambda directory: next(directory.glob("*/items.json")).unlink(), "damaged.*items.json is missing"),
        (lambda directory: (directory / "manifest.json").write_text("{"), "damaged"),
        (lambda directory: edit_manifest(directory, schema={}), "damaged"),
        (lambda directory: edit_manifest(directory, version=1), "damaged"),
        (lambda directory: edit_manifest(directory, version="2"), "damaged"),
        (lambda directory: edit_manifest(directory, version=99), "Upgrade"),
        (lambda directory: (directory / "manifest.json").unlink(), "not a dglsess run"),
    ],
)
def test_damaged_run_is_rejected(run, damage, message):
    damage(shutil.copytree(run.path, Path("copy")))
    with pytest.raises(DglsessError, match=message):
        Run.load("copy")


def test_every_changed_manifest_digit_is_detected(shop):
    path = shutil.copytree(shop.path, Path("copy")) / "manifest.json"
    text = path.read_text()
    for match in re.finditer(r"\d", text):
        path.write_text(text[: match.start()] + str((int(match[0]) + 1) % 10) + text[match.end() :])
        with pytest.raises(DglsessError, match="damaged"):
            Dataset.load("copy")
    path.write_bytes(text.replace("\n", "\r\n").encode())
    assert Dataset.load("copy").fingerprint == shop.fingerprint


def test_format1_run_is_migrated_in_memory_and_saved_as_current_format():
    path = shutil.copytree(FORMAT1 / "runs" / "pop", Path("run")) / "manifest.json"
    text = path.read_text()
    run = Run.load("run")
    assert (run.periods, path.read_text()) == (None, text)
    run.save(overwrite=True)
    assert json.loads(path.read_text())["version"] == migrations.FORMAT_VERSION == 2
    assert Run.load("run").describe() == run.describe()


def test_later_migrations_apply_in_order_and_keep_fingerprint(shop, run, monkeypatch):
    old_path, versions = FORMAT1 / "datasets" / "shop", []
    old = Dataset.load(old_path)

    def migrate_manifest(manifest):
        versions.append(3)
        manifest["schema"]["timezone"] = "Asia/Tokyo"

    def migrate_arrays(manifest, arrays):
        name = "time.npy" if manifest["dglsess"] == "dataset" else "popularity"
        arrays[name] = arrays[name] + 1

    monkeypatch.setattr(migrations, "MANIFEST_MIGRATIONS", {3: migrate_manifest, 2: lambda _: versions.append(2)})
    monkeypatch.setattr(migrations, "ARRAY_MIGRATIONS", {3: migrate_arrays, 1: pytest.fail})
    migrated = Dataset.load(old_path)
    assert (migrated.fingerprint, migrated.schema.timezone) == (old.fingerprint, "Asia/Tokyo")
    np.testing.assert_array_equal(migrated.sessions.time, old.sessions.time + 1)
    Dataset.load(shop.path)
    assert versions == [2, 3, 3]
    np.testing.assert_array_equal(Run.load(run.path).model.popularity, run.model.popularity + 1)
