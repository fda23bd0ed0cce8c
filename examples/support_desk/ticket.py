"""One ticket, one agent: its lookups run side by side, and it may write."""

from desk import TOOLS, query
from scripted import chosen_model
from seed import seed

from abreast import Agent

TICKET = "My order 010 came through the flooded depot. What happens now?"

if __name__ == "__main__":
    with chosen_model(__doc__) as model:
        seed()
        run = Agent(model, TOOLS, system="You run a shop's support desk. Follow its policies.").run_sync(TICKET)
    for number, turn in enumerate(run.turns, 1):
        print(f"Turn {number}: {', '.join(call.name for call in turn.calls) or turn.text}")
    print("Remedies:", query("SELECT * FROM remedies"))
