import pytest

import worldmodel as wm
from heater import logged


@pytest.fixture(scope="session")
def model():
    return wm.fit(logged(), effort="quick", updates=80)
