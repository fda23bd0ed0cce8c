"""The one executor: validate, hooks, approve, run, budget."""
