import numpy as np

from telemetry_assets.analyses.shared.replay import peak_use, replay


def test_work_waits_for_room_and_a_piece_that_is_not_ready_blocks_none():
    ready, seconds, needs = (
        np.array([0.0, 50, 0, 0]),
        np.array([10.0, 10, 10, 10]),
        np.array([[3.0], [1], [2], [2]]),
    )
    assert replay(ready, seconds, needs, np.array([4.0])).tolist() == [0, 50, 10, 10]
    assert replay(ready, seconds, needs, np.array([7.0])).tolist() == [0, 50, 0, 0]
    assert peak_use(np.array([0.0, 50, 10, 10]), np.array([10.0, 60, 20, 20]), needs).tolist() == [4]


def test_the_quick_way_for_equal_pieces_agrees_with_the_general_one():
    random = np.random.default_rng(0)
    ready, seconds, ones = np.sort(random.uniform(0, 50, 200)), random.uniform(1, 9, 200), np.ones((200, 1))
    quick = replay(ready, seconds, ones, np.array([5.0]))
    assert (quick > ready).any() and np.allclose(quick, replay(ready, seconds, 2 * ones, np.array([10.0])))
