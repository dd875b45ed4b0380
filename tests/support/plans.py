"""Forcing an exact solver, and seeing which ran."""

from gramfit.solve.exact import plan


def watch(monkeypatch, *forced):
    """A list that gets (name, whether it solved) for each solver tried.

    `forced` names the solvers to try, whatever the shape.
    """
    tried, plan_of = [], plan.plan_of

    def watched(solve):
        def run(solvers):
            solved = solve(solvers)
            tried.append((solve.__name__, bool(solved)))
            return solved

        return run

    def watched_plan(source, options):
        chosen = [getattr(plan.Solvers, name) for name in forced] or plan_of(source, options)
        return list(map(watched, chosen))

    monkeypatch.setattr(plan, "plan_of", watched_plan)
    return tried
