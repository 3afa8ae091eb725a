"""Seeded choices for the generators."""

import random


class Dice(random.Random):
    def chance(self, probability):
        return self.random() < probability

    def pick(self, *choices):
        return self.choice(choices)

    def some(self, choices, least, most):
        """Distinct choices, in a random order."""
        choices = list(choices)
        return self.sample(choices, min(self.randint(least, most), len(choices)))

    def sparse(self, **fields):
        """Each field is (probability, value). Gives a dict of those that come up."""
        return {key: value for key, (odds, value) in fields.items() if self.chance(odds)}

    @staticmethod
    def in_turn(number, choices):
        """For what a short run of seeds must not miss."""
        return choices[number % len(choices)]
