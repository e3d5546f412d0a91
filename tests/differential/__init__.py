"""A differential tester: random hard problems, fitted on every route and solved again exactly.

    python -m tests.differential --fits 10000 --jobs 2

To look at one seed, from the repository's root:

    >>> from tests.differential.routes import ROUTES, run
    >>> problem = ROUTES["single"].problem(35)
    >>> fit = jaxlogit.fit(**problem.arguments())
    >>> run("single", 35)
"""
