"""With a person at a terminal."""

from abreast.testing import Say, ScriptedModel, Use
from tests.cli.calls import HOSTILE, ORDER_TOOLS, is_inert, model_options, shell, write


def test_one_prompt_an_answer_each_and_always_lasts_through_follow_ups(project, terminal):
    script = [Say(HOSTILE, [write("one", HOSTILE), write("two")]), "First.", [write("three")], "Second."]
    with ScriptedModel(script) as server:
        session = terminal("run", "Go", *model_options(server))
        session.type("y\n")  # Typed before the question, so it answers nothing.
        session.expect("Approval is needed for 2 calls")
        session.expect("[y/n/a] ")
        session.type("maybe\n")
        session.expect("[y/n/a] ")
        session.type("n a\n")
        session.expect("First.")
        session.expect("\n> ")
        session.type("More\nand more\n")
        session.expect("Second.")
        session.expect("\n> ")
        session.type("\x04")
        assert session.wait() == 3
    assert [(project.root / name).exists() for name in ("one", "two", "three")] == [False, True, True]
    assert server.requests[2].user_text == "More\nand more"
    assert session.seen.count(b"Approval is needed") == session.seen.count(b"Second.") == 1
    assert is_inert(session.seen.decode())


def test_ctrl_c_stops_the_turn_and_the_conversation_goes_on(project, terminal):
    with ScriptedModel([[shell("sleep 600; touch late")], "Fine."]) as server:
        session = terminal("run", "Go", *model_options(server), "--allow", "all")
        session.expect("1 running")
        session.type("\x03")
        session.expect("Stopped.")
        session.expect("\n> ")
        session.type("Never mind\n")
        session.expect("Fine.")
        session.expect("\n> ")
        session.type("\x03")
        assert session.wait() == 3
    assert not server.refusals
    assert not (project.root / "late").exists()


def test_clarify_takes_a_numbered_choice(terminal):
    with ScriptedModel([[Use("clarify", {"question": "Which?", "choices": ["red", "blue"]})], "Done."]) as server:
        session = terminal("run", "Go", *model_options(server), "--once")
        session.expect("2. blue")
        session.expect("Your answer: ")
        session.type("2\n")
        assert session.wait() == 0
    assert server.requests[1].results[0].text == "blue"


def test_a_command_is_shown_whole_and_ctrl_c_at_the_prompt_runs_nothing(project, terminal):
    session = terminal("exec", project.turn(shell("echo fine" + "\n" * 60 + "git tag hidden")))
    session.expect("│ git tag hidden")
    session.expect("[y/n/a] ")
    session.type("\x03")
    assert session.wait() == 130
    assert project.git("tag") == ""


def test_own_side_effects_are_asked_about_unless_allowed(project, terminal):
    args = "exec", project.turn(Use("refund", {"id": 1})), "--tools", project.write("tools.py", ORDER_TOOLS)
    asked = terminal(*args)
    asked.expect("it writes orders/1")
    asked.expect("[y/n/a] ")
    asked.type("\x04")
    asked.expect("did not approve")
    terminal(*args, "--allow", "writes").expect("refunded")
