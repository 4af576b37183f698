"""A fork copies JAX without its threads, so the child would wait for them for ever."""

import os
import sys


def refuse_fork() -> None:
    if _forked:
        raise RuntimeError(
            "This process was forked after JAX had started, and JAX cannot run in it. Start workers with "
            '`spawn`: multiprocessing.get_context("spawn").Pool(), or '
            'ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")).'
        )


def _jax_has_started() -> bool:
    # JAX has no public way to ask that does not start it, and its private one takes a lock.
    return bool(getattr(sys.modules.get("jax._src.xla_bridge"), "_backends", None))


def _has_one_thread() -> bool:
    return os.path.isdir("/proc/self/task") and len(os.listdir("/proc/self/task")) == 1


def _note_fork() -> None:
    global _forked
    _forked = _jax_has_started()


# A fork before this import ran no hook of ours, but shows in the absence of JAX's threads.
_forked = _jax_has_started() and _has_one_thread()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)
