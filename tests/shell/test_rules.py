import pytest

from abreast.core.errors import InputError
from abreast.tools.shell import Policy, Rules, analyze, shell_effects
from abreast.tools.shell.programs import SPECIAL
from abreast.tools.shell.rules import CODED, built_in, entries
from abreast.tools.shell.wrappers import WRAPPERS


def test_every_built_in_rule_loads_and_refuses_none_of_its_own_flags():
    for rule in map(built_in, entries()):
        assert rule.flags.keys().isdisjoint(rule.refuse), rule.name
        assert rule.follows | rule.default_with | rule.operands_with.keys() <= rule.flags.keys(), rule.name


def test_the_rules_that_need_code_are_listed():
    assert WRAPPERS.keys() | SPECIAL.keys() == CODED


def test_a_declared_read(root):
    rules = Rules.from_config({"reads": ["go vet", "./check.sh"]})
    for command in ("go vet -tags=x ./... 2>&1 | head", "./check.sh"):
        analysis = analyze(command, root, rules)
        assert analysis.effects.safe and analysis.effects.reads == ("*",)
        assert Policy(root).command(analysis) is None
    assert Policy(root).command(analyze("go vet ../secret", root, rules))
    assert shell_effects("go test", root, rules).access == "barrier"
    assert shell_effects("go vet", root).access == "barrier"


def test_a_declared_program():
    programs = {"render": {"flags": "-q -o=write", "operands": "read..."}, "ggrep": {"like": "grep"}}
    rules = Rules.from_config({"programs": programs, "barriers": ["git status"]})
    effects = shell_effects("render -qo out a && ggrep -n x b", "/w", rules)
    assert (effects.reads, effects.writes) == (("file:/w/a", "file:/w/b"), ("file:/w/out",))
    assert shell_effects("render -x", "/w", rules).access == "barrier"
    assert shell_effects("git -C . status", "/w", rules).access == "barrier"


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"read": []}, "Did you mean reads"),
        ({"reads": "go vet"}, "Make it a list"),
        ({"reads": [""]}, "not a command"),
        ({"reads": [1]}, "not a command"),
        ({"reads": ["a 'b"]}, "unclosed quote"),
        ({"programs": {"x": "read"}}, "Expected a table"),
        ({"programs": {"x": {"flags": "o"}}}, "dash"),
        ({"programs": {"x": {"operands": "reed..."}}}, "not a role"),
        ({"programs": {"x": {"like": "gerp"}}}, "grep"),
        ({"programs": {"x": {"with": {"-a": 1}}}}, "Make it a string"),
        ({"programs": {"x": {"default": "."}}}, "needs `operands`"),
        ({"programs": {"x": {"like": "cp"}}}, "cannot be copied"),
    ],
)
def test_mistakes_are_named(table, message):
    with pytest.raises(InputError, match=message):
        Rules.from_config(table)
