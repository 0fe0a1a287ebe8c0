"""Certificates through their life: issued, brought from elsewhere, revoked and reloaded."""

import os
import pty
import shutil
import signal
import socket
import ssl
import subprocess
import termios
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import BIN, eventually
from jobs import dyno_wire
from tls import client_context, openssl

LEAF = "basicConstraints=CA:FALSE\nkeyUsage=digitalSignature\nsubjectAltName=DNS:localhost\n"
P256 = "ecparam -name prime256v1 -genkey -out {}"


@pytest.fixture
def site(bare_site):
    bare_site.ctl("certs", "init", "--dir", "ca", "--hosts", "localhost")
    return bare_site


def issue(site, name, *flags):
    who = flags or ("--user", name)
    site.ctl("certs", "issue", "--dir", "ca", *who, "--output", name)
    return site.folder / name


def sign(folder, name, make_key=P256, issuer="ca", digest="sha256", extensions=LEAF):
    """Replaces a certificate and its key with ones that openssl makes."""
    openssl(folder, make_key.format(f"{name}.key"))
    (folder / "ext").write_text(extensions)
    openssl(folder, f"req -new -key {name}.key -subj /CN=site-{name} -out csr")
    signer = f"-CA {issuer}.crt -CAkey {issuer}.key -{digest}"
    openssl(folder, f"x509 -req -in csr {signer} -extfile ext -out {name}.crt")


def reload(site, outcome="reloaded"):
    before = site.daemon.output.count(outcome)
    site.daemon.signal(signal.SIGHUP)
    eventually(lambda: site.daemon.output.count(outcome) > before, outcome)


@pytest.mark.parametrize("key_type", ["p256", "rsa3072"])
def test_issued_folders_work_by_themselves_and_keep_to_dynos_rules(bare_site, key_type):
    site = bare_site
    site.ctl("certs", "init", "--dir", "ca", "--key-type", key_type, "--days", 30)
    host, user = issue(site, "host", "--hosts", "localhost,10.0.0.7"), issue(site, "值班/x")
    assert sorted(os.listdir(user)) == ["ca.crt", "client.crt", "client.key"]
    port = site.start_tcp_daemon(host)
    site.ctl("status", "--certs-dir", user, "--port", port)
    site.daemon.expect("request from CN=值班/x: GetStatus")
    assert dyno_wire.call(port, {"fn": "getStatus"}, client_context(user))["status"] == 1
    for folder, name in ((host, "server"), (user, "client")):
        openssl(folder, f"verify -x509_strict -purpose ssl{name} -CAfile ca.crt {name}.crt")
        text = openssl(folder, f"x509 -in {name}.crt -noout -text")
        assert "Key Usage" in text and "CA:FALSE" in text
        assert ("sha256WithRSA" in text and "3072 bit" in text) == (key_type == "rsa3072")
        assert (folder / f"{name}.key").read_text().startswith("-----BEGIN PRIVATE KEY-----")
    ca, server = site.json("certs", "inspect", host)["certificates"]
    assert (server["role"], server["hosts"]) == ("server", ["localhost", "10.0.0.7"])
    assert server["expires_unix_s"] == ca["expires_unix_s"]

    key = (user / "client.key").read_bytes()
    again = site.ctl("certs", "issue", "--dir", "ca", "--user", "b", "--output", user, code=1)
    assert "already exists" in again.stderr and (user / "client.key").read_bytes() == key
    assert len(os.listdir(site.folder / "ca" / "issued")) == 2


def test_a_revoked_caller_loses_both_protocols_and_its_open_connections(site):
    gone, kept = issue(site, "gone"), issue(site, "kept")
    port = site.start_tcp_daemon("ca")
    job = site.start_job()
    site.ctl("nputrace", "--iterations", 1)
    waiters = [
        site.spawn([BIN / "npuctl", "wait", "--certs-dir", folder, "--port", port])
        for folder in (gone, kept)
    ]
    plain = socket.create_connection(("127.0.0.1", port), timeout=60)
    unasked = client_context(gone).wrap_socket(plain, server_hostname="localhost")
    for name in ("gone", "kept"):
        site.daemon.expect(f"request from CN={name}: WatchCapture")
    eventually(lambda: site.daemon.output.count("CN=gone connected") == 2)

    (record,) = (site.folder / "ca" / "issued").glob("gone-*.crt")
    assert site.json("certs", "revoke", "--dir", "ca", record)["already_revoked"] is False
    reload(site)
    assert waiters[0].wait() != 0
    assert unasked.recv(1) == b""
    eventually(lambda: site.daemon.output.count("disconnected CN=gone: certificate revoked") == 2)
    refused = site.ctl("status", "--certs-dir", gone, "--port", port, code=4)
    assert "client.crt: certificate revoked" in refused.stderr
    with pytest.raises(ssl.SSLError, match="REVOKED"):
        dyno_wire.call(port, {"fn": "getStatus"}, client_context(gone))
    job.run(3)
    assert waiters[1].wait() == 0, waiters[1].output


def test_a_reload_takes_new_certificates_and_a_bad_one_keeps_the_old(site):
    host = issue(site, "host", "--hosts", "localhost")
    port = site.start_tcp_daemon(host)
    site.start_job()
    by_address = ["status", "--certs-dir", "ca", "--hostname", f"127.0.0.1:{port}"]
    site.ctl(*by_address, code=4)
    shutil.copytree(issue(site, "new", "--hosts", "127.0.0.1"), host, dirs_exist_ok=True)
    reload(site)
    site.ctl("certs", "revoke", "--dir", "ca", issue(site, "gone") / "client.crt")
    shutil.copy(site.folder / "ca" / "ca.crl", host)
    reload(site)

    site.ctl("certs", "init", "--dir", "other")
    site.ctl("certs", "revoke", "--dir", "other", "other/client.crt")
    for name, source, complaint in [
        ("server.key", "other/server.key", "server.key is not the key of"),
        ("server.crt", "ca/server.key", "server.crt is not a usable PEM certificate"),
        ("ca.crl", "other/ca.crl", "ca.crl was not signed by a CA in"),
    ]:
        good = (host / name).read_bytes()
        shutil.copy(site.folder / source, host / name)
        reload(site, complaint)
        check = site.spawn([BIN / "npud", "--certs-dir", host, "--check-config"])
        assert check.wait() == 1 and complaint in check.output
        assert len(site.json(*by_address)["processes"]) == 1
        site.ctl(*by_address, "--certs-dir", "gone", code=4)
        (host / name).write_bytes(good)


def test_revocations_add_up_and_inspect_shows_them(site):
    users = [issue(site, f"user{n}") / "client.crt" for n in range(6)]
    with ThreadPoolExecutor(5) as pool:
        list(pool.map(lambda path: site.ctl("certs", "revoke", "--dir", "ca", path), users[1:]))
    assert site.json("certs", "revoke", "--dir", "ca", users[1])["already_revoked"]
    listed = site.json("certs", "inspect", "ca")["certificates"]
    assert [each["state"] for each in listed] == ["valid"] * 4 + ["revoked"] * 5
    folder = site.folder / "ca"
    assert "0x05" in openssl(folder, "crl -in ca.crl -CAfile ca.crt -noout -crlnumber")
    verify = "verify -crl_check -CRLfile ca.crl -CAfile ca.crt"
    openssl(folder, f"{verify} {users[0]}")
    with pytest.raises(subprocess.CalledProcessError):
        openssl(folder, f"{verify} {users[1]}")

    site.ctl("certs", "init", "--dir", "other")
    for path, complaint in [("other/client.crt", "not issued by"), ("ca/ca.crt", "the CA itself")]:
        assert complaint in site.ctl("certs", "revoke", "--dir", "ca", path, code=1).stderr
    shutil.copy(site.folder / "other" / "client.crt", folder)
    assert "client.crt fails the check" in site.ctl("certs", "inspect", "ca", code=1).stderr
    assert "cannot read absent" in site.ctl("certs", "inspect", "absent", code=1).stderr


@pytest.mark.parametrize(
    ("make_key", "convert"),
    [
        ("genrsa -traditional -out {} 2048", None),
        ("genrsa -out {} 2048", "rsa -traditional -aes256"),
        ("ecparam -name secp384r1 -genkey -out {}", None),
        (P256, "pkcs8 -topk8"),
    ],
)
def test_a_sites_own_keys_and_chains(site, make_key, convert):
    folder = site.folder / "ca"
    sign(folder, "middle", extensions="basicConstraints=CA:TRUE\nkeyUsage=keyCertSign,cRLSign")
    (folder / "secret").write_bytes(b"\xef\xbb\xbfpass-word\r\n")
    for name in ("server", "client"):
        sign(folder, name, make_key, issuer="middle")
        with open(folder / f"{name}.crt", "a") as chain:
            chain.write((folder / "middle.crt").read_text())
        if convert:
            openssl(folder, f"{convert} -in {name}.key -passout pass:pass-word -out converted")
            (folder / "converted").replace(folder / f"{name}.key")
    secret = ["--key-password-file", "ca/secret"]
    status = ["status", "--certs-dir", "ca", "--port", site.start_tcp_daemon("ca", *secret)]
    site.ctl(*status, *secret)
    if convert:
        unasked = site.ctl(*status, code=4, start_new_session=True)
        assert "is encrypted; give --key-password-file" in unasked.stderr
        assert "does not decrypt" in site.ctl(*status, secret[0], "ca/ext", code=4).stderr

    site.ctl("certs", "revoke", "--dir", "ca", "ca/middle.crt")
    reload(site)
    site.ctl(*status, *secret, code=4)


def test_a_password_is_asked_for_once_and_not_shown(site):
    folder = site.folder / "ca"
    openssl(folder, "pkcs8 -topk8 -in server.key -passout pass:pass-word -out locked")
    (folder / "locked").replace(folder / "server.key")
    terminal, device = pty.openpty()
    words = [BIN / "npud", "--certs-dir", "ca", "--bind", "127.0.0.1", "--port", 0]
    site.daemon = site.spawn(["sh", "-c", f'exec "$@" <{os.ttyname(device)}', "-", *words])
    assert os.read(terminal, 100) == b"Password for ca/server.key: "
    eventually(lambda: not termios.tcgetattr(device)[3] & termios.ECHO, "the echo to be off")
    os.write(terminal, b"pass-word\n")
    port = site.daemon.expect(r"listening on 127.0.0.1:(\d+)")[1]
    assert os.read(terminal, 100).strip() == b""
    reload(site)
    site.ctl("status", "--certs-dir", "ca", "--port", port)


@pytest.mark.parametrize(
    ("how", "complaint"),
    [
        ({"make_key": "genrsa -out {} 1024"}, "has a weak key, RSA-1024"),
        ({"make_key": P256.replace("256v1", "192v1")}, "has a weak key, P-192"),
        ({"digest": "sha1"}, "has a weak signature, ecdsa-with-SHA1"),
    ],
)
def test_what_is_weak_is_refused_by_name(site, how, complaint):
    port = site.start_tcp_daemon("ca")
    folder = site.folder / "ca"
    for name in ("server", "client"):
        sign(folder, name, **how)
    assert complaint in site.ctl("status", "--certs-dir", "ca", "--port", port, code=4).stderr
    assert complaint in site.ctl("certs", "inspect", "ca/client.crt", code=1).stderr
    reload(site, f"server.crt: CN=site-server {complaint}")
    with pytest.raises(ssl.SSLError):
        dyno_wire.call(port, {"fn": "getStatus"}, client_context(folder))
    # TLS has no way to send a P-192 certificate at all.
    site.daemon.expect(
        "did not return a cert" if "192" in complaint else f"site-client {complaint}"
    )


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_tls_before_1_2_is_refused(site):
    port = site.start_tcp_daemon("ca")
    context = client_context(site.folder / "ca")
    context.minimum_version = context.maximum_version = ssl.TLSVersion.TLSv1_1
    with pytest.raises(ssl.SSLError):
        dyno_wire.call(port, {"fn": "getStatus"}, context)
    site.daemon.expect("refused 127.0.0.1:.*unsupported protocol")


def test_a_list_that_cannot_be_reached_is_not_taken_for_none(site):
    port = site.start_tcp_daemon("ca")
    gone = issue(site, "gone")
    site.ctl("certs", "revoke", "--dir", "ca", gone / "client.crt")
    reload(site)
    (site.folder / "ca/ca.crl").unlink()
    (site.folder / "ca/ca.crl").symlink_to("unmounted/ca.crl")
    reload(site, "the old certificates stay in use")
    assert "revoked" in site.ctl("status", "--certs-dir", gone, "--port", port, code=4).stderr
    for words in (["revoke", "ca/client.crt"], ["issue", "--user", "b", "--output", "b"]):
        assert "ca.crl" in site.ctl("certs", *words, "--dir", "ca", code=1).stderr


def test_inspect_calls_valid_only_what_it_has_checked(site):
    path = issue(site, "gone") / "client.crt"
    site.ctl("certs", "revoke", "--dir", "ca", path)
    (path.parent / "ca.crt").unlink()
    assert site.json("certs", "inspect", path)["certificates"][0]["state"] == "unchecked"
    (checked,) = site.json("certs", "inspect", "--dir", "ca", path, code=1)["certificates"]
    assert checked["state"] == "revoked"
    assert "ca.crt" in site.ctl("certs", "inspect", "--dir", "absent", path, code=1).stderr
    (site.folder / "ca/server.crt").unlink()
    (site.folder / "ca/server.crt").symlink_to("unmounted")
    assert "server.crt" in site.ctl("certs", "inspect", "ca", code=1).stderr


def test_init_takes_hostname_for_hosts(bare_site):
    assert bare_site.json("certs", "init", "--dir", "ca", "--hostname", "n1")["hosts"] == ["n1"]


def test_a_stopped_daemon_is_not_blamed_on_certificates(site):
    port = site.start_tcp_daemon("ca")
    site.daemon.signal(signal.SIGSTOP)
    error = site.ctl("status", "--certs-dir", "ca", "--port", port, code=4).stderr
    assert "is it stopped?" in error and "NO_CERTS" not in error
