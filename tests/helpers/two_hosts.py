"""Two daemons under mutual TLS, and a gloo job with two ranks on each."""

from concurrent.futures import ThreadPoolExecutor

from harness import free_port


def start_two_hosts(site):
    """Returns the hosts, and the flags that reach them."""
    site.ctl("certs", "init", "--dir", "certs")
    hosts = [site.neighbour("a"), site.neighbour("b")]
    for host in hosts:
        host.port = host.start_tcp_daemon(site.folder / "certs", "--state-dir", "state")
    names = ",".join(f"127.0.0.1:{host.port}" for host in hosts)
    return hosts, ["--certs-dir", "certs", "--hostname", names]


def on_all(ranks, action):
    with ThreadPoolExecutor(len(ranks)) as pool:
        return list(pool.map(action, ranks))


def start_gloo_ranks(hosts, source):
    env = {"WORLD_SIZE": "4", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
    # A site numbers its files by its children, so each rank gets a site of its own.
    sites = [hosts[rank // 2].neighbour(f"rank{rank}") for rank in range(4)]
    for rank, site in enumerate(sites):
        site.env.update(env, RANK=str(rank), NPUD_RUNTIME_DIR=str(hosts[rank // 2].runtime_dir))
    jobs = on_all(sites, lambda site: site.start_job(source, listed=0))
    for host in hosts:
        host.processes(2)
    return jobs
