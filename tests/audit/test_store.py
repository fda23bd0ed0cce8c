from abreast import Agent, tool
from abreast.agent.model import Model
from abreast.agent.store import Store
from abreast.audit import audit_logs
from abreast.cli.audit import write_run_page
from abreast.testing import Say, ScriptedModel, Use


@tool(reads="orders/{id}")
def get_order(id: str) -> str:
    return "paid"


def test_a_stored_run_brings_its_own_effects_and_usage(tmp_path):
    script = [*(Say(calls=[Use("get_order", {"id": id})]) for id in ("A17", "B22")), Say("Both are paid.")]
    with ScriptedModel(script) as server, Store(tmp_path / "runs.db") as store:
        model = Model("openai-chat:gpt-4o", base_url=server.url, api_key="none")
        run = Agent(model, [get_order], store=store).run_sync("Are A17 and B22 paid?")
    (report,) = audit_logs([tmp_path])
    assert report.log.file.endswith(f"runs.db#{run.id}")
    assert (report.bill.tool_turns, report.bill.turns_needed, report.bill.unknown_tools) == (2, 1, {})
    assert report.bill.tokens == run.usage.total_tokens
    assert report.bill.tokens_avoidable == run.turns[1].usage.input_tokens

    write_run_page(run, tmp_path / "run.html")
    assert "One known read per turn" in (tmp_path / "run.html").read_text("utf-8")
