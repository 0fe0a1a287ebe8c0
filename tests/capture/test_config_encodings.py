"""A path in a config file arrives exactly, or the file is refused by name."""

import json

import pytest

FOLDER = "训练\u00a0out"
TEXT = json.dumps(
    {"start_step": 2, "active": 1, "prof_dir": FOLDER},
    ensure_ascii=False,
    separators=(",", ":\u00a0"),
)
GBK = TEXT.replace("\u00a0", " ").encode("gbk")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_npuctl_keeps_the_path(bare_site, encoding):
    (bare_site.folder / "c.json").write_bytes(TEXT.encode(encoding))
    assert FOLDER in bare_site.ctl("run", "--dry-run", "--config", "c.json", "--", "true").stdout


def test_npuctl_names_the_file_and_the_encoding(bare_site):
    (bare_site.folder / "c.json").write_bytes(GBK)
    refused = bare_site.ctl("run", "--dry-run", "--config", "c.json", "--", "true", code=2)
    assert "c.json, line 1" in refused.stderr and "UTF-8" in refused.stderr


def test_a_job_keeps_the_path_or_refuses_the_file(bare_site):
    job = bare_site.start_job(listed=0, env={"NPUD_ENABLE": None, "NPUD_CONFIG_DIR": "conf"})
    path = bare_site.folder / "conf/profiler_config.json"
    for saved in [GBK, TEXT.encode("utf-16")[:-1]]:
        job.forget_output()
        path.write_bytes(saved)
        job.expect("profiler_config.json.*UTF-8.*training continues")
    path.write_bytes(TEXT.encode("utf-16"))
    job.expect("is armed")
    job.run_until(4)
    job.expect("is done")
    assert list((bare_site.folder / FOLDER).iterdir())
    job.forget_output()
    job.finish()
