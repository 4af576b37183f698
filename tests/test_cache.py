import os
import shutil
import subprocess
import sys
import weakref
from pathlib import Path

import jax
import numpy as np
import pytest

import jaxcount as jc
from jaxcount.estimation import cache, devices, programs


def doubled(data):
    return 2 * data


def run(function=doubled):
    data = programs.Resident(np.arange(3.0), devices.find_device(None))
    return programs.Program(function, data)(data).tolist()


@pytest.fixture
def undecided(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "_folder", None)
    monkeypatch.setattr(cache, "_decided", False)
    monkeypatch.setattr(programs, "_programs", type(programs._programs)())
    monkeypatch.delenv("JAXCOUNT_CACHE")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "home"))
    # Only the package's own functions are stored.
    monkeypatch.setattr(doubled, "__module__", programs.__name__)
    monkeypatch.setattr(programs, "doubled", doubled, raising=False)


@pytest.fixture
def folder(undecided, tmp_path):
    return jc.enable_compile_cache(tmp_path / "cache")


def test_the_cache_is_on_by_default(undecided, tmp_path):
    run()
    assert len(list((tmp_path / "home" / "jaxcount").iterdir())) == 1


def test_the_environment_turns_it_off(undecided, tmp_path, monkeypatch):
    monkeypatch.setenv("JAXCOUNT_CACHE", "off")
    assert run() == [0, 2, 4]
    assert not list(tmp_path.iterdir())


def test_a_bad_folder_is_refused_only_if_it_was_named(undecided, tmp_path, monkeypatch):
    (tmp_path / "home").write_text("not a folder")
    monkeypatch.setenv("JAXCOUNT_CACHE", str(tmp_path / "home"))
    for _ in range(2):
        with pytest.raises(jc.InputError, match="Name a private folder"):
            run()
    monkeypatch.delenv("JAXCOUNT_CACHE")
    assert run() == [0, 2, 4]


@pytest.mark.parametrize("owner, step", [(cache.serialize_executable, "serialize"), (os, "replace")])
def test_a_failure_to_store_costs_nothing(folder, monkeypatch, owner, step):
    monkeypatch.setattr(owner, step, lambda *_: 1 / 0)
    assert run() == [0, 2, 4]
    assert not list(folder.iterdir())


def test_a_stored_program_is_not_traced_again(folder, monkeypatch):
    assert run() == [0, 2, 4]
    programs._programs.clear()
    monkeypatch.setattr(programs, "trace", lambda *_: pytest.fail("traced again"))
    assert run() == [0, 2, 4]


def test_closures_of_one_name_do_not_share_a_program(folder):
    def times(factor):
        return lambda data: factor * data

    assert [run(times(3)), run(times(4))] == [[0, 3, 6], [0, 4, 8]]


def test_a_damaged_entry_is_compiled_again(folder):
    run()
    (entry,) = folder.iterdir()
    entry.write_bytes(entry.read_bytes()[:100])
    programs._programs.clear()
    assert run() == [0, 2, 4]
    assert entry.stat().st_size > 100


def test_a_flipped_bit_is_found_before_anything_is_unpickled(folder, monkeypatch):
    run()
    (entry,) = folder.iterdir()
    sound, device, unpickled = entry.read_bytes(), devices.find_device(None).unit, []
    assert cache.read(entry, device)
    monkeypatch.setattr(cache.pickle, "loads", unpickled.append)
    for place in range(0, len(sound), 29):
        entry.write_bytes(sound[:place] + bytes([sound[place] ^ 1]) + sound[place + 1 :])
        assert cache.read(entry, device) is None
    (folder / "other.program").write_bytes(sound)
    assert cache.read(folder / "other.program", device) is None
    assert not unpickled


def test_another_library_version_has_its_own_entry(folder, monkeypatch):
    import equinox

    run()
    programs._programs.clear()
    monkeypatch.setattr(equinox, "__version__", "0.0")
    run()
    assert len(list(folder.iterdir())) == 2


@pytest.mark.parametrize(
    "name, value, entries",
    [
        ("jax_default_matmul_precision", "bfloat16", 1),
        ("jax_no_tracing", True, 1),
        ("jax_disable_most_optimizations", True, 2),
    ],
)
def test_a_callers_setting_is_pinned_or_has_its_own_entry(folder, name, value, entries):
    before = jax.config.values[name]
    jax.config.update(name, value)
    try:
        run()
    finally:
        jax.config.update(name, before)
    programs._programs.clear()
    run()
    assert len(list(folder.iterdir())) == entries


def test_products_have_the_highest_precision():
    data = programs.Resident(np.eye(3, dtype=np.float32), devices.find_device(None))
    with jax.default_matmul_precision("bfloat16"), programs.settings():
        assert (
            "HIGHEST"
            in programs.trace(programs.Program(lambda matrix: matrix @ matrix, data), data, ())
            .lower()
            .as_text()
        )


_UPGRADE = """
import pathlib, sys
import jaxcount
from jaxcount.toy import scaled
if sys.argv[1] == "upgrade":
    path = pathlib.Path("jaxcount/toy.py")
    path.write_text(path.read_text().replace("2", "30"))
import numpy as np
from jaxcount.estimation import devices, programs
if sys.argv[1] == "stored":
    programs.trace = None
data = programs.Resident(np.ones(()), devices.find_device(None))
print(programs.Program(scaled, data)(data))
"""


def test_an_upgrade_under_a_running_process_stores_no_old_program(tmp_path):
    shutil.copytree(Path(jc.__file__).parent, tmp_path / "jaxcount")
    (tmp_path / "jaxcount" / "toy.py").write_text("def scaled(data):\n    return 2 * data\n")
    environment = os.environ | {"JAXCOUNT_CACHE": str(tmp_path / "cache"), "PYTHONPATH": str(tmp_path)}
    results = [
        subprocess.check_output([sys.executable, "-c", _UPGRADE, step], cwd=tmp_path, env=environment)
        for step in ("upgrade", "new", "stored")
    ]
    assert list(map(float, results)) == [2, 30, 30]


@pytest.mark.skipif(sys.platform != "linux", reason="memory maps are counted on Linux")
def test_programs_are_freed_when_maps_run_short_and_return_when_called(folder, monkeypatch):
    def code_maps():
        return Path("/proc/self/maps").read_text().count("r-xp")

    monkeypatch.setattr(programs, "_PROGRAMS_ALWAYS_KEPT", 2)
    run()
    before, held = code_maps(), []
    for size in range(4, 16):
        data = programs.Resident(np.ones(size), devices.find_device(None))
        held.append((programs.Program(doubled, data), data))
        held[-1][0](data)
    first, data = held[0]
    compiled, full = weakref.ref(first._compiled(data, ())), code_maps()
    monkeypatch.setattr(programs, "_SHARE_OF_MAPS", 0)
    run(lambda data: data + 1)
    assert compiled() is None
    assert code_maps() - before < (full - before) / 2
    assert first(data).tolist() == [2] * 4


def test_the_oldest_entries_go_first_and_other_files_stay(folder, monkeypatch):
    monkeypatch.setattr(cache, "MAX_BYTES", 500_000)
    for name in ("old.program", "notes.txt"):
        (folder / name).write_bytes(bytes(500_000))
        os.utime(folder / name, (0, 0))
    run()
    assert sorted(path.suffix for path in folder.iterdir()) == [".program", ".txt"]
    assert not (folder / "old.program").exists()


@pytest.mark.skipif(os.name != "posix", reason="permissions are POSIX's")
def test_the_folder_is_private(folder):
    assert folder.stat().st_mode & 0o077 == 0
    folder.chmod(0o777)
    with pytest.raises(jc.InputError, match="other users can write"):
        jc.enable_compile_cache(folder)
