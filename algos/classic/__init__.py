"""The learner for loud edges and other rewards: a C51 DQN on the actions it took. See docs/classic.md."""
