"""Whatever a command holds, it gets effects and a verdict. `traced.py` checks that they are right."""

from abreast.tools.shell import Policy, analyze, shell_effects
from tests.fuzzing import seeded
from tests.shell.generate import NOISE, Generator

PIECES = [*NOISE, "cat ", "for ", "if ", "do ", "[[ ", "é", "E", "\0", "\ud800", "²", "[z-a]", "9" * 5000]
ROUNDS = 3_000


def check(command, root):
    assert shell_effects(command, root).reason
    ask = Policy(root, allow="reads").command(analyze(command, root))
    assert ask or shell_effects(command, root).access == "read"


def test_any_text(root):
    rng = seeded()
    for _ in range(ROUNDS):
        check("".join(rng.choices([*PIECES, chr(rng.randrange(0x3000))], k=rng.randrange(12))), root)


def test_damaged_commands(root):
    rng = seeded()
    generator = Generator(rng)
    for _ in range(ROUNDS):
        text = generator.line()[0]
        start = rng.randrange(len(text) + 1)
        check(text[:start] + rng.choice(PIECES) + text[start + rng.randrange(6) :], root)
