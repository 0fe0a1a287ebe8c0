"""Other programs' views of a certificate folder: openssl's and Python's."""

import ssl
import subprocess


def openssl(folder, words):
    return subprocess.run(
        ["openssl", *words.split()], cwd=folder, check=True, capture_output=True, text=True
    ).stdout


def client_context(folder, *protocols):
    context = ssl.create_default_context(cafile=folder / "ca.crt")
    context.set_ciphers("DEFAULT:@SECLEVEL=0")
    context.load_cert_chain(folder / "client.crt", folder / "client.key")
    if protocols:
        context.set_alpn_protocols(protocols)
    return context
