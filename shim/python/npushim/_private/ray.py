"""Ray's private names."""

from __future__ import annotations

from npushim._private import Name

_UNSEEN = "a Ray worker's job, role and waits for work are not seen"
global_worker = Name("ray._private.worker:global_worker", without=_UNSEEN)
around_task = Name("ray._private.worker:_changeproctitle", without=_UNSEEN)
after_init = Name(
    "ray._private.worker:_post_init_hooks", without="a Ray driver is not listed with its job"
)
disconnect = Name(
    "ray._private.worker:disconnect", without="workers that ray.shutdown() kills count as dead"
)
new_event_loop = Name(
    "ray._raylet:get_new_event_loop",
    without="an async actor is captured only where its steps end",
)
