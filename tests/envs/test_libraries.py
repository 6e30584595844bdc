"""Other libraries make the env in their own ways."""

import gymnasium
import pytest
import torch
from stable_baselines3 import DQN
from stable_baselines3.common.env_util import make_vec_env

from data.features.sets import with_feature_set
from tests.training import market


@pytest.mark.parametrize("make", [gymnasium.make, gymnasium.make_vec])
def test_no_render_mode_is_accepted_and_any_other_keyword_is_named(make):
    env = make("envs:Futures-v0", data=market(), render_mode=None)
    assert env.render_mode is None
    assert env.reset(seed=0)[0].shape[-1] == len(with_feature_set(market(), 2).feature_names) + 2
    with pytest.raises(TypeError, match="render_mode cannot be 'human'"):
        make("envs:Futures-v0", data=market(), render_mode="human")
    with pytest.raises(ValueError, match=r"fee_us\n"):
        make("envs:Futures-v0", data=market(), fee_us=1)


def test_stable_baselines_makes_the_env_and_learns_on_it():
    envs = make_vec_env(
        "envs:Futures-v0", n_envs=2, seed=0, env_kwargs={"data": market(), "episode_bars": 10}
    )
    agent = DQN("MlpPolicy", envs, learning_starts=8, buffer_size=100, seed=0, device="cpu")
    before = torch.nn.utils.parameters_to_vector(agent.q_net.parameters()).clone()
    agent.learn(40)
    assert [episode["l"] for episode in agent.ep_info_buffer] == [10] * 4
    assert not torch.equal(before, torch.nn.utils.parameters_to_vector(agent.q_net.parameters()))
