import os
import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="forking is the default only on Linux")

_SCRIPT = """
import multiprocessing
import pandas as pd

def fit():
    import jaxcount as jc
    return jc.fit("y ~ 1", pd.DataFrame(dict(y=[0, 1, 2, 5]))).converged

{before}
with multiprocessing.get_context("fork").Pool(1) as pool:
    try:
        print(pool.apply_async(fit).get(200))
    except RuntimeError as error:
        print(error)
{after}
"""


def forked(before, after=""):
    script = _SCRIPT.format(before=before, after=after)
    return subprocess.check_output([sys.executable, "-W", "ignore", "-c", script], env=os.environ, text=True)


def test_a_child_forked_after_a_fit_is_told_to_spawn_and_the_parent_goes_on():
    assert "`spawn`" in forked("fit()", "assert fit()")


@pytest.mark.parametrize("imports", ["jax", "jax, jaxcount"])
@pytest.mark.slow
def test_so_is_a_child_forked_after_the_users_own_jax_work(imports):
    assert "`spawn`" in forked(f"import {imports}; jax.numpy.ones(3).sum()")


def test_a_child_forked_before_any_jax_work_fits():
    assert forked("from jaxcount import fit as imported") == "True\n"
