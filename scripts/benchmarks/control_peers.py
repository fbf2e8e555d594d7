"""The predictive controllers that ours is compared with. Both are solved by CasADi."""

from collections.abc import Callable
from typing import Any

import casadi as ca
import numpy as np
from process_plants import Law, Process, Situation

import worldmodel as wm

HORIZON, ORDER = 40, 12


def _program(plant: Process, size: int, predict: Callable[..., Any], weight: float) -> Any:
    """A solver over H actions, given `size` known values, the last action and the setpoints."""
    count = len(plant.pairs)
    known, last = ca.SX.sym("known", size), ca.SX.sym("last", count)
    plan, targets = ca.SX.sym("plan", count, HORIZON), ca.SX.sym("targets", count, HORIZON)
    moves = ca.vec(ca.diff(ca.horzcat(last, plan), 1, 1))
    cost = ca.sumsqr((predict(known, plan) - targets) / plant.swing)
    cost += weight * ca.sumsqr(moves / np.ptp(plant.actions))
    problem = {"x": ca.vec(plan), "p": ca.vertcat(known, last, ca.vec(targets)), "f": cost}
    quiet: Any = {"print_time": False, "ipopt": {"print_level": 0, "sb": "yes", "tol": 1e-5}}
    solver = ca.nlpsol("mpc", "ipopt", problem | {"g": moves}, quiet)
    guess = np.tile(plant.middle, HORIZON)

    def solve(known: np.ndarray, last: np.ndarray, targets: np.ndarray) -> np.ndarray:
        ahead = targets.take(np.arange(HORIZON), 0, mode="clip").ravel()
        bounds = dict(zip(("lbx", "ubx"), plant.actions, strict=True))
        found = solver(
            x0=guess, p=np.r_[known, last, ahead], lbg=-plant.rate, ubg=plant.rate, **bounds
        )
        plan = np.array(found["x"]).ravel()
        guess[:-count] = plan[count:]
        return plan[:count].clip(last - plant.rate, last + plant.rate).clip(*plant.actions)

    return solve


def all_knowing(situation: Situation, shown: Callable[[int], np.ndarray], weight: float) -> Law:
    """Nonlinear MPC with the true equations, and the true state and load, free of noise."""
    plant, count = situation.plant, len(situation.plant.pairs)
    states, inputs = len(plant.rest), len(plant.disturbances)

    def predict(known: Any, plan: Any) -> Any:
        x, d = ca.vertsplit(known[:states]), ca.vertsplit(known[states : states + inputs])
        queue = ca.reshape(known[states + inputs :], count, plant.delay)
        outputs = []
        for u in ca.horzsplit(ca.horzcat(queue, plan))[:HORIZON]:
            x = plant.advance(x, ca.vertsplit(u), d, ca)
            outputs.append(ca.vertcat(*x[:count]))
        return ca.horzcat(*outputs)

    solve = _program(plant, states + inputs + count * plant.delay, predict, weight)

    def law(t: int, reading: np.ndarray, truth: Any) -> np.ndarray:
        known = np.r_[truth[0], situation.inputs[t], np.ravel(truth[1][1:])]
        return solve(known, truth[1][-1], shown(t))

    return law


def arx(
    situation: Situation, shown: Callable[[int], np.ndarray], weight: float, log: wm.Rollouts
) -> Law:
    """Linear MPC on an ARX model of the same log, made offset-free by a filtered bias."""
    plant, count = situation.plant, len(situation.plant.pairs)
    rows = np.c_[log.flat_observations[:-1], log.flat_inputs]
    width = rows.shape[1]
    past = np.hstack([rows[lag : len(rows) - ORDER + lag + 1] for lag in range(ORDER)])
    weights = np.linalg.lstsq(np.c_[past, np.ones(len(past))], log.flat_observations[ORDER:])[0]

    def predict(known: Any, plan: Any) -> Any:
        history, outputs = known[count:], []
        measured = history[(ORDER - 1) * width + 2 * count :]
        y, history = history[(ORDER - 1) * width :][:count], history[: (ORDER - 1) * width]
        for u in ca.horzsplit(plan):
            history = ca.vertcat(history, y, u, measured)
            y = ca.DM(weights.T) @ ca.vertcat(history, 1) + known[:count]
            history = history[width:]
            outputs.append(y)
        return ca.horzcat(*outputs)

    solve, bias = _program(plant, count + ORDER * width, predict, weight), np.zeros(count)
    history = np.tile(np.r_[situation.start[:count], plant.middle, situation.inputs[0, :-1]], ORDER)

    def law(t: int, reading: np.ndarray, truth: Any) -> np.ndarray:
        bias[:] += 0.1 * (reading - np.r_[history, 1] @ weights - bias)
        history[:] = np.r_[history[width:], reading, plant.middle, situation.inputs[t, :-1]]
        action = solve(np.r_[bias, history], truth[1][-1], shown(t))
        history[-width + count :][:count] = action
        return action

    return law
