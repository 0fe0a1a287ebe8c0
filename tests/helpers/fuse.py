"""A file system that hangs when it is told to, as a hard NFS mount does. It needs root.

It speaks the protocol of <linux/fuse.h> itself, because the bindings hide what it needs: a request
that is held, and that ends only when its caller is killed.
"""

import collections
import errno
import os
import re
import select
import signal
import stat
import struct
import subprocess
import threading
from pathlib import Path

import pytest

from harness import PATIENCE_S
from namespaces import isolate, run

# fmt: off
OPERATIONS = {
    1: "lookup", 3: "getattr", 4: "setattr", 5: "readlink", 6: "symlink", 9: "mkdir", 10: "unlink",
    11: "rmdir", 12: "rename", 13: "link", 14: "open", 15: "read", 16: "write", 17: "statfs",
    20: "fsync", 27: "opendir", 28: "readdir", 30: "fsyncdir", 35: "create",
}
# fmt: on
NEVER_HELD = {18: "release", 26: "init", 29: "releasedir"}
INTERRUPT = 36
UNANSWERED = (2, 42)  # FORGET and BATCH_FORGET.
MAX_WRITE = 128 * 1024

Request = collections.namedtuple("Request", "opcode unique node uid gid thread body")


class HangingMount:
    """A mount that only the processes which `site` starts from now on can see.

    It covers its own backing folder. So a path under `path` also works in the test's process, where
    it never hangs. A site that has no namespaces yet is given some.
    """

    def __init__(self, site, name="mount"):
        self.path = self.backing = site.folder / name
        self._site = site
        self._files = Passthrough(self.backing)
        self._changed = threading.Condition()
        self._hanging = set()
        self._held = {}
        self._interrupted = set()
        self._closing = False

    def __enter__(self):
        try:
            self._device = os.open("/dev/fuse", os.O_RDWR | os.O_NONBLOCK)
        except OSError as error:
            pytest.skip(f"needs FUSE: {error}")
        self.path.mkdir(exist_ok=True)
        if not hasattr(self._site, "holder"):
            isolate(self._site)
        options = "rootmode=40000,user_id=0,group_id=0,allow_other,default_permissions"
        mount = ["mount", "-i", "-t", "fuse", "-o", f"fd={self._device},{options}", "hanging"]
        self._server = threading.Thread(target=self._serve, daemon=True)
        try:
            subprocess.run(
                [*self._site.prefix, *mount, self.path], pass_fds=[self._device], check=True
            )
        except BaseException:
            os.close(self._device)
            raise
        self._server.start()
        return self

    def __exit__(self, *_):
        try:
            self.resume()
            run(self._site, f"umount --lazy --no-canonicalize {self.path}")
        finally:
            self._closing = True
            self._server.join()

    def hang(self, *operations):
        """Holds each later request of these OPERATIONS, or of all. chmod is a "setattr"."""
        assert set(operations) <= set(OPERATIONS.values()), operations
        with self._changed:
            self._hanging = set(operations or OPERATIONS.values())

    def await_blocked(self, count=1):
        """Returns once `count` requests are being held."""
        with self._changed:
            blocked = self._changed.wait_for(lambda: len(self._held) >= count, PATIENCE_S)
        assert blocked, f"gave up waiting for {count} requests to {self.path}"

    def resume(self):
        """Carries out the requests that are held, in order, and holds no more."""
        with self._changed:
            self._hanging = set()
            self._interrupted.clear()
            held, self._held = self._held, {}
            for request in held.values():
                self._carry_out(request)

    def _serve(self):
        poller = select.poll()
        poller.register(self._device, select.POLLIN)
        try:
            while not self._closing:
                poller.poll(20)
                with self._changed:
                    self._receive()
                    self._release_the_dying()
        except OSError as error:
            if error.errno not in (errno.ENODEV, errno.ECONNABORTED):  # It has been unmounted.
                raise
        finally:
            with self._changed:
                self._held.clear()
                os.close(self._device)  # Whatever still waits gets an error.
                self._files.close()

    def _receive(self):
        try:
            packet = os.read(self._device, MAX_WRITE + 4096)
        except (BlockingIOError, FileNotFoundError):
            return
        request = Request(*struct.unpack_from("4xIQQIII", packet), packet[40:])
        if request.opcode == INTERRUPT:
            self._interrupted.update(struct.unpack("Q", request.body))
        elif OPERATIONS.get(request.opcode) in self._hanging:
            self._held[request.unique] = request
            self._changed.notify_all()
        elif request.opcode not in UNANSWERED:
            self._carry_out(request)

    def _release_the_dying(self):
        # The kernel interrupts a request once, at the first signal. A fatal one may come later.
        self._interrupted &= self._held.keys()
        for unique in self._interrupted:
            if is_dying(self._held[unique].thread):
                self._reply(self._held.pop(unique), error=errno.EINTR)

    def _carry_out(self, request):
        name = OPERATIONS.get(request.opcode) or NEVER_HELD.get(request.opcode)
        if name is None:  # The kernel then does without, as for FLUSH, and keeps locks itself.
            self._reply(request, error=errno.ENOSYS)
            return
        try:
            data = getattr(self._files, name)(request)
        except OSError as error:
            self._reply(request, error=error.errno)
        else:
            self._reply(request, data or b"")

    def _reply(self, request, data=b"", error=0):
        header = struct.pack("IiQ", 16 + len(data), -error, request.unique)
        try:
            os.write(self._device, header + data)
        except FileNotFoundError:
            return  # No one waits for it any more.


def is_dying(thread):
    """A fatal signal, and the exit of another thread, leave SIGKILL pending for this one.

    As on NFS, a thread that already has a handled signal pending yields only to SIGKILL itself.
    """
    try:
        status = Path(f"/proc/{thread}/status").read_text()
    except OSError:
        return True
    masks = re.findall(r"(?:SigPnd|ShdPnd):\s*(\w+)", status)
    return any(int(mask, 16) >> (signal.SIGKILL - 1) & 1 for mask in masks)


class Passthrough:
    """Carries out requests in a folder, and returns the replies. A node's id is its inode number."""

    def __init__(self, folder):
        self._paths = {1: os.fsencode(folder)}
        self._generations = collections.Counter()  # Inode numbers are used again.
        self._open = {}  # Nodes by descriptor.

    def close(self):
        for descriptor in self._open:
            os.close(descriptor)

    def init(self, request):
        big_writes, auto_invalidate_data, parallel_lookups = 1 << 5, 1 << 12, 1 << 18
        flags = big_writes | auto_invalidate_data | parallel_lookups
        return struct.pack("IIIIHHII36x", 7, 26, 0, flags, 64, 48, MAX_WRITE, 1)

    def lookup(self, request):
        return self._entry(self._child(request.node, request.body))

    def getattr(self, request):
        file = self._file(request.node)
        return bytes(16) + attributes(os.fstat(file) if isinstance(file, int) else os.lstat(file))

    def setattr(self, request):
        valid, size, atime, mtime, atime_ns, mtime_ns, mode, uid, gid = struct.unpack_from(
            "I12xQ8xQQ8xII4xI4xII", request.body
        )
        file = self._file(request.node)
        if valid & 6:
            os.chown(file, uid if valid & 2 else -1, gid if valid & 4 else -1)
        if valid & 1:
            os.chmod(file, stat.S_IMODE(mode))
        if valid & 8:
            os.truncate(file, size)
        if valid & 32:
            os.utime(file, ns=(atime * 10**9 + atime_ns, mtime * 10**9 + mtime_ns))
        return self.getattr(request)

    def readlink(self, request):
        return os.readlink(self._paths[request.node])

    def symlink(self, request):
        path = self._child(request.node, request.body)
        os.symlink(request.body.split(b"\0")[1], path)
        return self._adopt(request, path)

    def mkdir(self, request):
        path = self._child(request.node, request.body[8:])
        os.mkdir(path)
        return self._adopt(request, path, *struct.unpack_from("I", request.body))

    def create(self, request):
        flags, mode = struct.unpack_from("II", request.body)
        path = self._child(request.node, request.body[16:])
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT | flags & os.O_EXCL)
        return self._adopt(request, path, mode) + self._handle(descriptor)

    def link(self, request):
        path = self._child(request.node, request.body[8:])
        os.link(self._paths[struct.unpack_from("Q", request.body)[0]], path)
        return self._entry(path)

    def unlink(self, request):
        os.unlink(self._child(request.node, request.body))

    def rmdir(self, request):
        os.rmdir(self._child(request.node, request.body))

    def rename(self, request):
        old_name, new_name, _ = request.body[8:].split(b"\0")
        old = self._child(request.node, old_name)
        new = self._child(struct.unpack_from("Q", request.body)[0], new_name)
        os.rename(old, new)
        for node, path in self._paths.items():
            if path == old or path.startswith(old + b"/"):
                self._paths[node] = new + path[len(old) :]

    def open(self, request):
        return self._handle(os.open(self._paths[request.node], os.O_RDWR))

    def opendir(self, request):
        return self._handle(os.open(self._paths[request.node], os.O_RDONLY))

    def read(self, request):
        descriptor, offset, size = struct.unpack_from("QQI", request.body)
        return os.pread(descriptor, size, offset)

    def write(self, request):
        descriptor, offset = struct.unpack_from("QQ", request.body)
        return struct.pack("I4x", os.pwrite(descriptor, request.body[40:], offset))

    def readdir(self, request):
        # An offset is an inode number and not an index, so that a removal makes it skip nothing.
        descriptor, offset, size = struct.unpack_from("QQI", request.body)
        with os.scandir(descriptor) as listing:
            entries = sorted((entry.inode(), os.fsencode(entry.name)) for entry in listing)
        reply = b""
        for inode, name in entries:
            record = struct.pack("QQII", inode, inode, len(name), 0) + name + bytes(-len(name) % 8)
            if len(reply) + len(record) > size:
                break
            reply += record if inode > offset else b""
        return reply

    def statfs(self, request):
        disk = os.statvfs(self._paths[1])
        counts = disk.f_blocks, disk.f_bfree, disk.f_bavail, disk.f_files, disk.f_ffree
        return struct.pack("5Q3I28x", *counts, disk.f_bsize, disk.f_namemax, disk.f_frsize)

    def fsync(self, request):
        os.fsync(*struct.unpack_from("Q", request.body))

    def release(self, request):
        (descriptor,) = struct.unpack_from("Q", request.body)
        del self._open[descriptor]
        os.close(descriptor)

    fsyncdir = fsync
    releasedir = release

    def _child(self, node, name):
        return self._paths[node] + b"/" + name.split(b"\0")[0]

    def _file(self, node):
        """A descriptor if the node is open, since it may have no name any more; else its path."""
        return next((each for each in self._open if self._open[each] == node), self._paths[node])

    def _handle(self, descriptor):
        self._open[descriptor] = os.fstat(descriptor).st_ino
        return struct.pack("Q8x", descriptor)

    def _adopt(self, request, path, mode=None):
        os.lchown(path, request.uid, request.gid)
        if mode is not None:
            os.chmod(path, stat.S_IMODE(mode))
        self._generations[os.lstat(path).st_ino] += 1
        return self._entry(path)

    def _entry(self, path):
        """The kernel may keep neither the name nor the attributes for any time."""
        info = os.lstat(path)
        self._paths[info.st_ino] = path
        return struct.pack("QQ24x", info.st_ino, self._generations[info.st_ino]) + attributes(info)


def attributes(info):
    times = [divmod(ns, 10**9) for ns in (info.st_atime_ns, info.st_mtime_ns, info.st_ctime_ns)]
    seconds, nanoseconds = zip(*times)
    sizes = info.st_ino, info.st_size, info.st_blocks
    rest = info.st_mode, info.st_nlink, info.st_uid, info.st_gid, 0, info.st_blksize
    return struct.pack("6Q9I4x", *sizes, *seconds, *nanoseconds, *rest)
