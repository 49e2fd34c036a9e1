"""The optimizers as their papers state them, in float64. Each takes one matrix's gradients in turn,
and returns directions."""

import numpy as np

BETA1, BETA2, EPS, DECAY = 0.9, 0.95, 1e-8, 0.1


class Adam:
    def __init__(self):
        self.steps, self.mean, self.square = 0, 0, 0

    def observe(self, gradient):
        self.steps += 1
        self.mean = BETA1 * self.mean + (1 - BETA1) * gradient

    def normalize(self, mean, gradient):
        self.square = BETA2 * self.square + (1 - BETA2) * gradient**2
        size = np.sqrt(self.square / (1 - BETA2**self.steps))
        return mean / (1 - BETA1**self.steps) / (size + EPS)

    def __call__(self, gradient):
        self.observe(gradient)
        return self.normalize(self.mean, gradient)


class Muon(Adam):
    """By the singular values themselves, where Weft multiplies matrices."""

    def __call__(self, gradient):
        self.observe(gradient)
        ahead = BETA1 * self.mean + (1 - BETA1) * gradient
        u, s, vt = np.linalg.svd(ahead / max(np.linalg.norm(ahead), 1e-7), full_matrices=False)
        for _ in range(5):
            s = 3.4445 * s - 4.7750 * s**3 + 2.0315 * s**5
        return 0.2 * np.sqrt(max(gradient.shape)) * (u * s) @ vt


class Factored(Adam):
    def __init__(self, start, every):
        super().__init__()
        self.start, self.every, self.factors, self.sides = start, every, (0, 0), None

    def observe(self, gradient):
        super().observe(gradient)
        products = gradient @ gradient.T, gradient.T @ gradient
        pairs = zip(self.factors, products, strict=True)
        self.factors = [BETA2 * factor + (1 - BETA2) * product for factor, product in pairs]
        if self.steps == self.start or (self.steps > self.start and self.steps % self.every == 0):
            self.refresh()


class Shampoo(Factored):
    def refresh(self):
        pairs = (np.linalg.eigh(factor / (1 - BETA2**self.steps)) for factor in self.factors)
        self.sides = [(q * (values + EPS) ** -0.25) @ q.T for values, q in pairs]

    def __call__(self, gradient):
        graft = super().__call__(gradient)
        if self.sides is None or not graft.any():
            return graft
        shaped = self.sides[0] @ (self.mean / (1 - BETA1**self.steps)) @ self.sides[1]
        return shaped * np.linalg.norm(graft) / np.linalg.norm(shaped)


class Soap(Factored):
    """The mean stays in the weights' own basis, where Weft keeps it rotated."""

    def refresh(self):
        rise = self.sides is None
        diagonals = (np.diag(1 + rise * np.arange(len(f)) / len(f)) for f in self.factors)
        pairs = zip(self.factors, diagonals, strict=True)
        shifted = [f + 1e-5 * np.linalg.norm(f) * diagonal for f, diagonal in pairs]
        if self.sides is None:
            (rows, left), (columns, right) = map(np.linalg.eigh, shifted)
            self.sides = left[:, ::-1], right[:, ::-1]
            self.square = np.outer(rows[::-1], columns[::-1]) / rows.sum()
        else:
            self.sides = [np.linalg.qr(f @ q)[0] for f, q in zip(shifted, self.sides, strict=True)]

    def __call__(self, gradient):
        self.observe(gradient)
        left, right = self.sides or map(np.eye, gradient.shape)
        return (
            left @ self.normalize(left.T @ self.mean @ right, left.T @ gradient @ right) @ right.T
        )


class Blocked:
    def __init__(self, make, size):
        self.make, self.size, self.blocks = make, size, {}

    def __call__(self, gradient):
        direction = np.empty_like(gradient)
        for i in range(0, gradient.shape[0], self.size):
            for j in range(0, gradient.shape[1], self.size):
                where = np.s_[i : i + self.size, j : j + self.size]
                direction[where] = self.blocks.setdefault((i, j), self.make())(gradient[where])
        return direction
