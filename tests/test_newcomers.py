import pandas as pd
import pytest

from jaxcount.api.prepare import prepare
from jaxcount.api.request import Request
from jaxcount.errors import InputError
from jaxcount.inference.prediction.newcomers import new_sample


@pytest.mark.parametrize("column", ["y", "later"])
def test_counts_that_the_fit_took_as_real_are_real_in_new_data(column):
    data = pd.DataFrame({"id": [1, 2, 3, 4], "y": [0, 2, 1, 3], "later": [4, 0, 1, 2]})
    data.loc[3, column] = 999
    request = Request(
        "y ~ 1", subject="id", classes=2, distal="later ~ 1", distal_family="poisson", real=[999]
    )
    model = prepare(request, data).model
    sample, _ = new_sample(model, data, counts=True, distal=True, real=request.real)
    assert (sample.y.tolist(), sample.distal.tolist()) == (data["y"].tolist(), data["later"].tolist())
    with pytest.raises(InputError, match=f"`{column}` has 1 suspect value"):
        new_sample(model, data, counts=True, distal=True, real=())
