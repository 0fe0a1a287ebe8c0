"""What every way of installing must be able to do."""

import traces


def capture_steps_10_and_11(site, job, *flags):
    site.ctl(*flags, "nputrace", "--start-step", 10, "--iterations", 2)
    job.run(14)
    ranks = site.json(*flags, "wait")["ranks"]
    assert ranks
    for rank in ranks:
        traces.assert_iterations(rank["path"], [10, 11])
    return ranks
