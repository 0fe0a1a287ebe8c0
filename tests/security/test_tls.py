"""The TCP port: mutual TLS, and what each kind of bad certificate is told."""

import json
import shutil
import socket
import ssl
import stat
import subprocess

import pytest

from packages import conda_program
from tls import openssl


@pytest.fixture
def certs(bare_site):
    bare_site.ctl("certs", "init", "--dir", "certs", "--hosts", "localhost,node[1-2]")
    return bare_site.folder / "certs"


@pytest.fixture
def port(bare_site, certs):
    return bare_site.start_tcp_daemon(certs)


def variant(site, certs, kind):
    """A copy of the client's folder with one thing wrong."""
    folder = shutil.copytree(certs, site.folder / "variant")
    site.ctl("certs", "init", "--dir", "other")
    for name in {
        "foreign": ["client.crt", "client.key"],
        "ca": ["ca.crt"],
        "key": ["client.key"],
    }.get(kind, ()):
        shutil.copy(site.folder / "other" / name, folder)
    if kind == "expired":
        openssl(folder, "req -new -key client.key -subj /CN=old -out old.csr")
        (folder / "index").touch()
        (folder / "ca.cnf").write_text(
            "[c]\ndatabase=index\nserial=serial\npolicy=p\n[p]\nCN=supplied\n"
        )
        openssl(
            folder,
            "ca -batch -config ca.cnf -name c -rand_serial -md sha256 -cert ca.crt -keyfile ca.key -outdir . "
            "-notext -startdate 20200101000000Z -enddate 20200102000000Z -in old.csr -out client.crt",
        )
    if kind == "missing":
        (folder / "client.crt").unlink()
    if kind == "junk":
        (folder / "client.crt").write_text("junk")
    return folder


@pytest.mark.parametrize(
    ("kind", "complaint"),
    [
        (
            "foreign",
            "the daemon refused {}/client.crt: the daemon's CA did not issue this certificate",
        ),
        ("ca", "the daemon's server.crt was not issued by {}/ca.crt"),
        ("key", "{0}/client.key is not the key of {0}/client.crt"),
        ("expired", "{}/client.crt expired on Jan  2 00:00:00 2020"),
        ("missing", "cannot read {}/client.crt"),
        ("junk", "{}/client.crt is not a usable PEM certificate"),
    ],
)
def test_npuctl_names_the_wrong_file(bare_site, certs, port, kind, complaint):
    folder = variant(bare_site, certs, kind)
    assert (
        complaint.format(folder)
        in bare_site.ctl("status", "--certs-dir", folder, "--port", port, code=4).stderr
    )
    bare_site.ctl("--certs-dir", certs, "status", "--port", port)


def test_npuctl_names_the_wrong_host_or_mode(bare_site, certs, port):
    result = bare_site.ctl(
        "status", "--certs-dir", certs, "--hostname", f"127.0.0.1:{port}", code=4
    )
    assert "valid for localhost, node1, node2, not for '127.0.0.1'" in result.stderr
    assert "--certs-dir" in bare_site.ctl("status", "--port", port, code=4).stderr


@pytest.mark.parametrize("version", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3])
@pytest.mark.parametrize("kind", ["none", "foreign", "expired", "good"])
def test_the_daemon_itself_refuses(bare_site, certs, port, kind, version):
    context = ssl.create_default_context(cafile=certs / "ca.crt")
    context.maximum_version = version
    context.set_alpn_protocols(["h2"])
    if kind != "none":
        folder = variant(bare_site, certs, kind)
        context.load_cert_chain(folder / "client.crt", folder / "client.key")

    def first_bytes():
        plain = socket.create_connection(("127.0.0.1", port), timeout=60)
        with context.wrap_socket(plain, server_hostname="localhost") as connection:
            return connection.recv(9)

    if kind == "good":
        assert first_bytes()[3] == 4  # An HTTP/2 SETTINGS frame.
    else:
        with pytest.raises(ssl.SSLError, match="ALERT"):
            first_bytes()
        reason = {"none": "did not return a cert", "foreign": "issuer", "expired": "expired"}[kind]
        bare_site.daemon.expect(f"refused 127.0.0.1:.*{reason}")


def test_silent_connections_keep_no_one_out(bare_site, certs):
    port = bare_site.start_tcp_daemon(certs, "--max-connections", 100)
    silent = [socket.create_connection(("127.0.0.1", port)) for _ in range(600)]
    bare_site.ctl("status", "--certs-dir", certs, "--port", port)
    for connection in silent:
        connection.close()


def test_files_saved_on_windows_work(bare_site, certs):
    for path in certs.iterdir():
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    bare_site.ctl("status", "--certs-dir", certs, "--port", bare_site.start_tcp_daemon(certs))


@pytest.mark.parametrize(("key_type", "key_text"), [("p256", "P-256"), ("RSA-3072", "3072 bit")])
def test_certs_init_keeps_to_dynos_rules_and_overwrites_nothing(bare_site, key_type, key_text):
    folder = bare_site.folder / "new"
    bare_site.ctl("certs", "init", "--dir", folder, "--key-type", key_type)
    assert "Certificate Sign, CRL Sign" in openssl(folder, "x509 -in ca.crt -noout -text")
    for name in ("server", "client"):
        text = openssl(folder, f"x509 -in {name}.crt -noout -text")
        assert all(
            part in text for part in ("Version: 3", "CA:FALSE", "Digital Signature", key_text)
        )
        openssl(folder, f"verify -x509_strict -purpose ssl{name} -CAfile ca.crt {name}.crt")
        assert (folder / f"{name}.key").read_text().startswith("-----BEGIN PRIVATE KEY-----")
        assert stat.S_IMODE((folder / f"{name}.key").stat().st_mode) == 0o600
    (folder / "ca.crt").unlink()
    before = {path: path.read_bytes() for path in folder.iterdir()}
    assert "already exists" in bare_site.ctl("certs", "init", "--dir", folder, code=1).stderr
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


def test_grpcurl_works_on_both_sockets(bare_site, certs, port):
    grpcurl = conda_program("grpcurl") or pytest.skip("grpcurl comes from conda-forge")
    tls = ["-cacert", certs / "ca.crt", "-cert", certs / "client.crt", "-key", certs / "client.key"]
    local = ["-plaintext", f"unix://{bare_site.runtime_dir}/control.sock"]
    for target in (local, [*tls, f"localhost:{port}"]):

        def call(method, target=target):
            return subprocess.check_output([grpcurl, *target, method], text=True, timeout=60)

        assert "npud.v1.Npud" in call("list")
        assert json.loads(call("grpc.health.v1.Health/Check")) == {"status": "SERVING"}
        assert json.loads(call("npud.v1.Npud/GetVersion"))["host"] == socket.gethostname()
