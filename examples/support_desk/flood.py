"""260 orders after a flood: a branch assesses each, and then one owner applies what they propose."""

from collections import Counter

from desk import TOOLS, query
from scripted import chosen_model
from seed import seed

from abreast.fanout import Caps, Ceiling, Fanout, Owner, write_rows

PROMPT = "Assess order {order_id} under the flood policy. Check its parcel and its seller, and propose any remedy."
CAPS = Caps(concurrency=8, max_turns=3, max_tokens=4000, deadline=30 * 60)
CEILING = Ceiling("refund", "amount", 150, per="order_id")


def main(model):
    seed()
    fanout = Fanout(model, TOOLS, CAPS, ceilings=[CEILING], store="jobs.db")
    quote = fanout.quote("flood.csv", PROMPT)
    print(f"At most {quote.tokens:,} tokens{dollars(quote.cost)}. Can only propose: {', '.join(fanout.proposing)}.")

    with fanout.run_sync("flood.csv", PROMPT) as job:
        print(f"{job.counts} in {job.seconds:.1f} s, {job.bill.usage.total_tokens:,} tokens{dollars(job.bill.cost)}.")
        for row in job.rows():
            if row.status != "ok":
                print(f"  {row.item['order_id']} {row.status}: {row.reason}")
        write_rows(job, "assessed.csv")
        print(f"Remedies given by branches: {len(query('SELECT * FROM remedies'))}.")

        proposals = Owner(job, TOOLS).apply_sync()
        print(f"Proposals: {dict(Counter(proposal.state for proposal in proposals))}.")
        for proposal in proposals:
            if proposal.state != "applied":
                print(f"  {proposal} is {proposal.state}: {proposal.detail}")
        print(f"Remedies given by the owner: {len(query('SELECT * FROM remedies'))}.")


def dollars(cost):
    return "" if cost is None else f" (${cost:.2f})"


if __name__ == "__main__":
    with chosen_model(__doc__) as model:
        main(model)
