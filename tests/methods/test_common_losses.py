import numpy as np

from agr_jax.methods.framework.objective import common_terms


def test_a_text_that_is_marked_whole_weighs_as_little_as_an_unmarked_one(specimen):
    subject = specimen("fr", supervise=1.0, decode="sufficient")
    real = np.asarray(subject.batch.valid) > 0
    longest = real.sum(axis=1).argmax()

    def loss(row):
        marks = np.zeros(real.shape, np.float32)
        marks[:, 0], marks[longest] = 1, row
        batch = subject.batch._replace(marks=np.where(real, marks, -1))
        return common_terms(subject.method, subject.model(batch))["supervision_loss"]

    assert loss(1) == loss(-1) != loss(np.arange(real.shape[1]) % 2)
