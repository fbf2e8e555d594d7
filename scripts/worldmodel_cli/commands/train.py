"""`worldmodel train`."""

from dataclasses import dataclass, field

from worldmodel_cli import settings_file
from worldmodel_cli.flags import Count, Env, File, Folder, Pairs
from worldmodel_cli.learning import Network, Policy, learning_settings
from worldmodel_cli.outputs import chosen_or_new


@dataclass(frozen=True)
class Train:
    """Learn a world model and a policy from a few real steps.

    Each round collects real steps, fits the model and trains the policy in imagination. The
    policy is then evaluated on the real environment.

    For example: worldmodel train Pendulum-v1 --real-steps 1000
    """

    env: Env
    """A Gymnasium id, or module:Id for your own in the current folder."""
    real_steps: int = 1000
    """The budget of real steps. Evaluation comes on top."""
    out: Folder = None
    """A new or empty folder for the results. By default a new one under runs/."""
    seed: int = 0
    """The same seed gives the same run."""
    env_kwargs: Pairs = field(default_factory=dict)
    """The environment's arguments, such as g=9.81."""
    rounds: Count = None
    """How often to collect, fit and train. By default it follows the budget."""
    eval_episodes: int = 20
    """Deterministic real episodes at the end. 0 runs none."""
    eval_seed: int = 1000
    """The first evaluation episode's reset seed."""
    eval_max_steps: Count = None
    """Evaluation episodes are cut here. By default at the time limit, or else at 1,000."""
    config: File = None
    """A TOML file of settings, under the names of these flags. Flags override it."""
    model: Network = field(default_factory=Network)
    policy: Policy = field(default_factory=Policy)

    def run(self) -> None:
        import worldmodel_agents as wa

        with chosen_or_new(self.out, self.env) as out:
            run = wa.train(
                self.env,
                real_steps=self.real_steps,
                seed=self.seed,
                out=out,
                env_kwargs=self.env_kwargs,
                rounds=self.rounds,
                eval_episodes=self.eval_episodes,
                eval_seed=self.eval_seed,
                eval_max_steps=self.eval_max_steps,
                **learning_settings(self.model, self.policy),
            )
        settings_file.record(self, out)
        steps, seconds = run.metrics["real_steps"], run.metrics["seconds"]
        print(f"Trained {type(run.policy).__name__} from {steps:,} real steps in {seconds:.0f} s.")
        print(f"Real return:     {run.evaluation or 'not measured'}")
        print(f"Imagined return: {run.imagined}")
        print(f"Saved in {out}. Open {out / 'report.html'} to see it at work.")
