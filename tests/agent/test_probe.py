import re

import pytest

from abreast import AbreastError
from abreast.agent import Model
from abreast.agent.probe import probe
from abreast.testing import ScriptedModel, Use


def batches_three_when_guided(request):
    """It also forgets the last code, when there are several."""
    codes = [result.text for entry in request.history for result in entry.results]
    left = re.findall(r"\d+", request.user_texts[0])[len(codes) :]
    calls = [Use("get_code", {"locker": int(locker)}) for locker in left[: 3 if request.system else 1]]
    return calls or " ".join(codes[:-1] or codes)


async def test_the_probe_reports_what_the_model_did(format):
    with ScriptedModel(batches_three_when_guided) as server:
        trials = await probe(Model(f"{format}:m", base_url=server.url), [1, 4])
    rows = [(trial.asked, trial.guidance, trial.batched, trial.arrived, trial.turns) for trial in trials]
    assert rows == [(1, False, 1, 1, 2), (1, True, 1, 1, 2), (4, False, 1, 3, 5), (4, True, 3, 3, 3)]


async def test_sizes_are_checked_first():
    with pytest.raises(AbreastError, match="1 to 64"):
        await probe("openai-chat:m", [0])
