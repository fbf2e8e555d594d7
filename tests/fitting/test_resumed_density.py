"""The density's stage may change weights as it is set up, which a resume must not do twice."""

import pytest
import torch

import worldmodel as wm
from worldmodel.fitting.readout import DensityReadout


def test_a_fit_resumed_in_the_density_stage_ends_the_same(tmp_path, monkeypatch):
    data, settings = wm.collect("Pendulum-v1", 200, seed=0), {"updates": 45, "horizon": 2}
    monkeypatch.setattr(
        DensityReadout, "_revive", lambda self: self.network.density.revive(0, 1, torch.ones(3))
    )
    whole, loss = wm.fit(data, **settings), DensityReadout.loss

    def stopping(self, progress):
        if progress > 0.7:
            raise KeyboardInterrupt
        return loss(self, progress)

    with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):
        patched.setattr(DensityReadout, "loss", stopping)
        wm.fit(data, checkpoint=tmp_path, **settings)
    resumed = wm.fit(data, checkpoint=tmp_path, resume=True, **settings)
    torch.testing.assert_close(*(m.network.state_dict() for m in (resumed, whole)), rtol=0, atol=0)
