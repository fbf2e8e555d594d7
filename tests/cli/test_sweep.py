from pathlib import Path

import worldmodel_agents as wa


def test_flags_and_a_file_reach_the_library(cli, monkeypatch):
    calls = []

    def note(*arguments, **keywords):
        calls.append((arguments, keywords))
        raise KeyboardInterrupt

    monkeypatch.setattr(wa, "sweep", note)
    Path("s.toml").write_text(
        'envs = ["A", "B"]\nseeds = [7]\n[grid]\ncore.width = [4, 8]\nreal_steps = [10, 20]\n'
    )
    cli(
        "sweep --config s.toml --out s --cores gru moe --workers 3 --eval-episodes 2 "
        "--grid algo=sac,td3 real_steps=30,40 horizon=5 --ray-address 127.0.0.1:1"
    )
    grid = {"core.width": [4, 8], "real_steps": [30, 40], "algo": ["sac", "td3"], "horizon": [5]}
    keywords = {"workers": 3, "ray_address": "127.0.0.1:1", "eval_episodes": 2}
    assert calls == [((["A", "B"], "s", ["gru", "moe"], [7], grid), keywords)]


def test_a_failed_trial_fails_the_command_and_a_rerun_skips_the_other(cli, own_env):
    first = cli(
        "sweep plant:make --out study --seeds 1 --grid env_kwargs.at=0,5 --workers 1 "
        "--real-steps 20 --rounds 1 --eval-episodes 2 {quick}"
    )
    assert first.status == 1 and "error: 1 of 2 trials failed" in first.err
    assert "the pump stalled" in first.out and Path("study/report.html").is_file()
    again = cli.ok("sweep --config study/settings.toml --out study --grid env_kwargs.at=0")
    assert "Skipped 1 of 1 trials" in again
