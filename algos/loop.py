"""Acting and learning in turn, without Ray: what the RLlib Algorithm does, with torch alone."""

from algos.acting import Actor
from algos.job import Job
from algos.learners import learner_of
from algos.own.code import require_parts
from algos.trainer import Trainer
from algos.validation import Validation
from envs.tensors import TensorRules


class Loop:
    def __init__(self, tensors: TensorRules, job: Job) -> None:
        self.tensors, self.job = tensors, job
        require_parts(job.settings, job.code)
        learner = learner_of(job.settings)
        self.network = learner.new_network(tensors.rules, job, tensors.device).to(tensors.device)
        self.actor, self.trainer = Actor(tensors, job), Trainer(self.network, tensors, job)
        self.validator = learner.validator(self.network, tensors, job)
        self.epochs_done = 0

    def epoch(self) -> dict[str, float]:
        metrics = self.trainer.learn(self.actor.collect(self.network, self.epochs_done), self.epochs_done)
        self.epochs_done += 1
        return metrics

    def validate(self) -> Validation:
        return self.validator()
