"""An example from the guide to adding a method, as users have copied it."""

from vlssl.methods import OnTop, Weight


class Hinge(OnTop):
    def __init__(self, setup, base, *, gap: Weight = 2.0):
        super().__init__(setup, base)
        self.gap = gap

    def text_loss(self, rows, step):
        own = rows.similarity.gather(1, rows.labels[:, None])
        rival = rows.similarity.scatter(1, rows.labels[:, None], -1e4).amax(1)
        hinge = (self.gap + rival - own[:, 0]).relu()
        return super().text_loss(rows, step) + rows.weights @ hinge / rows.weights.sum()
