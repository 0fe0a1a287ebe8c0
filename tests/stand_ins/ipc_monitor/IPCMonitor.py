"""msMonitor's plugin as torch_npu sees it. It delivers the file dyno-request, once."""

from pathlib import Path


class PyDynamicMonitorProxy:
    def init_dyno(self, rank):
        Path("plugin-is-polling").touch()
        return True

    def poll_dyno(self):
        request = Path("dyno-request")
        if not request.exists():
            return ""
        text = request.read_text()
        request.unlink()
        return text

    def finalize_dyno(self):
        pass
