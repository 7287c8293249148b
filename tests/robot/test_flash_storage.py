"""Where flash keeps its files, on a directory tree that is mounted like the robot's image."""

import json
import shutil

import pytest
from robot_fixtures import NO_TRIALS, connect_flasher, wait_until, write_passive_policy

from waddler.errors import UsageError, WaddlerError
from waddler.robot.flash import Flasher
from waddler.robot.flashing import storage
from waddler.robot.flashing.storage import PolicyStorage
from waddler.robot.links.ssh import Shell


@pytest.fixture
def root(tmp_path, monkeypatch):
    """The shipping image: a read-only root, /var/lib in RAM, and a data partition."""
    root = tmp_path.resolve()
    for directory in ("home", "var/lib/robot", "var/volatile"):
        (root / directory).mkdir(parents=True)
    (root / "mounts").write_text(
        "/dev/root / ext4 ro,relatime 0 0\n"
        f"tmpfs {root}/var/volatile tmpfs rw 0 0\n"
        f"overlay {root}/var/lib overlay rw,lowerdir=/var/lib,upperdir={root}/var/volatile/lib 0 0\n"
        f"/dev/mmcblk0p5 {root}/var/lib/robot ext4 rw 0 0\n"
    )
    monkeypatch.setattr(storage, "MOUNT_TABLE", str(root / "mounts"))
    monkeypatch.setattr(storage, "DATA_DIRECTORY", str(root / "var/lib/robot"))
    monkeypatch.setenv("HOME", str(root / "home"))
    monkeypatch.delenv("XDG_DATA_HOME", raising=False)
    monkeypatch.chdir(root / "home")
    return root


def test_the_default_is_the_data_partition_if_there_is_one(root):
    default = PolicyStorage(Shell())
    default.check_usable()
    assert default.directory == f"{root}/var/lib/robot/waddler"
    (root / "mounts").write_text("/dev/root / ext4 rw 0 0\n")
    assert PolicyStorage(Shell()).directory == f"{root}/home/.local/share/waddler/policies"


@pytest.mark.parametrize(
    ("directory", "message"),
    [
        ("home/policies", "read-only"),
        ("var/volatile/x", "in RAM"),
        ("var/lib/x", "in RAM"),
        ("mounts/x", "not a directory"),
    ],
)
def test_a_directory_that_would_lose_the_policy_is_refused(root, directory, message):
    with pytest.raises(WaddlerError, match=message):
        PolicyStorage(Shell(), f"{root}/{directory}").check_usable()


def test_a_directory_without_permission_gives_the_one_off_command(root):
    class UnprivilegedShell(Shell):
        """Root passes every `test -w`, so permission bits cannot produce this case everywhere."""

        def run(self, script, *arguments):
            return super().run(
                script.replace('[ -w "$path" ]', "false").replace("id -un", "echo microduck"), *arguments
            )

    with pytest.raises(WaddlerError) as raised:
        PolicyStorage(UnprivilegedShell(host="microduck@duck")).check_usable()
    expected = f"ssh -t microduck@duck 'sudo install -d -o microduck {root}/var/lib/robot/waddler'"
    assert str(raised.value).splitlines()[-1].strip() == expected


def test_a_tilde_is_the_robots_home_directory(root):
    assert PolicyStorage(Shell(), "~/x").directory == f"{root}/home/x"
    with pytest.raises(UsageError, match="absolute path"):
        PolicyStorage(Shell(), "~other/x")


@pytest.mark.parametrize(
    ("folder", "old_directory"), [(None, ".local/share/waddler/policies"), ("~/x", "~/x")]
)
def test_undo_finds_the_history_of_an_earlier_version(root, folder, old_directory):
    directory = root / "home" / old_directory
    directory.mkdir(parents=True)
    flashed = str(write_passive_policy(directory / "gait-0123456789abcdef.onnx", 0.01))
    entry = {
        "new": {"name": "walk", "path": flashed, "skill": None},
        "old": {"name": "walk", "path": None, "skill": None},
    }
    (directory / "history.json").write_text(json.dumps({"version": 1, "flashes": [entry]}))
    with connect_flasher(root, driving=False) as sim:
        sim.connection.robot.load_policy("walk", flashed)
        wait_until(lambda: str(sim.get_loaded_path()) == flashed)
        flasher = Flasher(sim.connection, folder)
        flasher.apply(flasher.plan_undo())
        assert sim.get_loaded_path().name == "velstand.onnx"
    assert json.loads((directory / "history.json").read_text()) == {"version": 1, "flashes": []}


def test_flash_needs_only_a_shell_and_coreutils_on_the_robot(root, monkeypatch):
    (root / "bin").mkdir()
    for program in ("sh", "cat", "cut", "head", "id", "mkdir", "mv", "rm", "sha256sum", "sync"):
        (root / "bin" / program).symlink_to(shutil.which(program) or pytest.skip(f"{program} is missing"))
    file = write_passive_policy(root / "gait.onnx", 0.01)
    monkeypatch.setenv("PATH", str(root / "bin"))
    with connect_flasher(root, driving=False) as sim:
        flasher = Flasher(sim.connection)
        flasher.apply(flasher.plan(file, **NO_TRIALS))
        assert sim.get_loaded_path().parent == root / "var/lib/robot/waddler"
