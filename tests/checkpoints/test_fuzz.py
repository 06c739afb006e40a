from tests.checkpoints.fuzz import fuzz


def test_a_damaged_checkpoint_is_read_or_refused(tmp_path):
    outcomes = fuzz(tmp_path, 300)
    assert min(outcomes["read"], outcomes["invalid_file"], outcomes["not_implemented"]) > 0
