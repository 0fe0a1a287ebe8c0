import os
import shutil
import signal
import subprocess
import tempfile

import pytest

import release
from harness import Site
from namespaces import isolate
from packages import python_for_serving

pytest.register_assert_rewrite("ascend", "chaos", "main_job", "reports", "traces")


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="also run the tests marked full")


def pytest_configure():
    # nohup and a shell's "&" ignore these, and jobs would inherit that. A handler is not inherited.
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--full"):
        slow = [item for item in items if item.get_closest_marker("full")]
        config.hook.pytest_deselected(items=slow)
        items[:] = [item for item in items if item not in slow]


@pytest.fixture
def bare_site():
    """A host with no daemon yet. Other users can reach its folder, unlike pytest's own."""
    folder = os.path.realpath(tempfile.mkdtemp(prefix="npud-test-"))
    os.chmod(folder, 0o755)
    site = Site(folder)
    yield site
    for daemon in site.ended_daemons():  # pytest shows this if the test has failed.
        print(f"npud ended with {daemon.popen.returncode}:\n{daemon.output[-2000:]}")
    site.close()
    if not os.environ.get("NPUD_TEST_KEEP"):
        shutil.rmtree(folder, ignore_errors=True)


@pytest.fixture
def site(bare_site):
    bare_site.start_daemon()
    return bare_site


@pytest.fixture
def root():
    if os.geteuid() != 0 or subprocess.run(["unshare", "-mnpf", "true"], check=False).returncode:
        pytest.skip("needs root, to make namespaces and act as other users")


@pytest.fixture(scope="session")
def serving_python():
    """It has vLLM, Ray, a Jupyter kernel and PyTorch 2.14."""
    return python_for_serving() or pytest.skip("needs conda")


@pytest.fixture
def closed_site(bare_site, root):
    """A host whose network is loopback alone, since vLLM and Ray probe outside addresses."""
    isolate(bare_site, "localhost").env["HOME"] = str(bare_site.folder)
    bare_site.start_daemon("--enable-jobs")
    return bare_site


@pytest.fixture(scope="session")
def versions():
    """The released version and this one, as "old" and "new"."""
    if not release.build():
        pytest.skip(f"needs commit {release.COMMIT}; run git fetch --unshallow")
    return release.VERSIONS
